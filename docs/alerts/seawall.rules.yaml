# Prometheus alerts for a service that Seawall guards. The thresholds are
# defaults: adjust them to your service's normal traffic.
groups:
  - name: seawall
    rules:
      # Each ratio also requires ten events in five minutes, so that one event on a low-traffic policy does not fire.
      - alert: SeawallBlockingManyCalls
        expr: |
          sum by (job, seawall_policy) (rate(seawall_blocks_total{seawall_policy!="edge"}[5m]))
            / (sum by (job, seawall_policy) (rate(seawall_blocks_total[5m]))
               + sum by (job, seawall_policy) (rate(seawall_calls_total[5m]))) > 0.1
          and sum by (job, seawall_policy) (increase(seawall_blocks_total[5m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Policy {{ $labels.seawall_policy }} rejects {{ $value | humanizePercentage }} of its calls."
          description: Split seawall_blocks_total by seawall_cause to distinguish a traffic spike from an outage.

      # Calls that the edge admits are counted under the policy that handles them.
      - alert: SeawallEdgeBlockingManyCalls
        expr: |
          sum by (job) (rate(seawall_blocks_total{seawall_policy="edge"}[5m]))
            / (sum by (job) (rate(seawall_blocks_total[5m])) + sum by (job) (rate(seawall_calls_total[5m]))) > 0.1
          and sum by (job) (increase(seawall_blocks_total{seawall_policy="edge"}[5m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The global inbound rules (edge) reject {{ $value | humanizePercentage }} of all calls."
          description: Split seawall_blocks_total by seawall_cause to distinguish a traffic spike from overload.

      - alert: SeawallServingDegradedAnswers
        expr: |
          sum by (job, seawall_policy) (rate(seawall_degrades_total[5m]))
            / (sum by (job, seawall_policy) (rate(seawall_blocks_total[5m]))
               + sum by (job, seawall_policy) (rate(seawall_calls_total[5m]))) > 0.01
          and sum by (job, seawall_policy) (increase(seawall_degrades_total[5m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Fallbacks serve {{ $value | humanizePercentage }} of the calls of policy {{ $labels.seawall_policy }}."
          description: Callers still receive responses, but last-good cache entries expire at max_age.

      # A breaker that is probing is briefly half-open, which must not reset the "for" timer.
      - alert: SeawallBreakerOpen
        expr: sum by (job, seawall_policy) (seawall_breakers{seawall_state=~"open|half-open"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A breaker of policy {{ $labels.seawall_policy }} has not closed for two minutes."
          description: The admin page names the route and host. The breaker closes only after successful probe calls.

      # A single long outage trips the breaker at each failed probe, so flapping is measured by recoveries.
      - alert: SeawallBreakerFlapping
        expr: max by (job, seawall_policy) (increase(seawall_recoveries_total[15m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Breakers of policy {{ $labels.seawall_policy }} are repeatedly opening and closing."
          description: The dependency passes probes and fails under load. Limit concurrency, or raise open_for.

      - alert: SeawallTierLowered
        expr: max by (job, seawall_tier) (seawall_tier_level) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tier {{ $labels.seawall_tier }} is at level {{ $value }}."
          description: A better level is not ready, or the tier is pinned. The admin page shows which.

      - alert: SeawallRedisLost
        expr: count by (job) (seawall_fleet_up == 0 and seawall_fleet_configured == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis is unreachable from {{ $value }} of the replicas."
          description: Shared limits follow on_error, and cache entries and overrides are not shared.

      - alert: SeawallRulesRejected
        expr: count by (job) (seawall_rules_rejected == 1)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "New rules were rejected by {{ $value }} of the replicas."
          description: The previous rules are still active, but a restart would fail. The log gives the line and the fix.

      - alert: SeawallMisconfigured
        expr: count by (job) (seawall_rules_misconfigurations > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rate limits do not tell clients apart on {{ $value }} of the replicas."
          description: Set trusted_proxies, or fix the Key function. The log and the admin page say which.

      - alert: SeawallRulesDiffer
        expr: count by (job) (count by (job, seawall_digest) (seawall_rules_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas run {{ $value }} different sets of rules."
          description: seawall_rules_info gives each replica's digest.
