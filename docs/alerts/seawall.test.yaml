# promtool test rules docs/alerts/seawall.test.yaml
rule_files: [seawall.rules.yaml]
evaluation_interval: 1m

tests:
  - name: A high rejection ratio fires; a low ratio or a low count does not
    interval: 1m
    input_series:
      - series: 'seawall_calls_total{job="shop", seawall_policy="product"}'
        values: 0+300x20
      - series: 'seawall_blocks_total{job="shop", seawall_policy="product", seawall_cause="limit"}'
        values: 0+100x20
      - series: 'seawall_calls_total{job="shop", seawall_policy="search"}'
        values: 0+2000x20
      - series: 'seawall_blocks_total{job="shop", seawall_policy="search", seawall_cause="limit"}'
        values: 0+100x20
      - series: 'seawall_calls_total{job="shop", seawall_policy="export"}'
        values: 0+1x20
      - series: 'seawall_blocks_total{job="shop", seawall_policy="export", seawall_cause="limit"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: SeawallBlockingManyCalls, exp_alerts: []}
      - eval_time: 15m
        alertname: SeawallBlockingManyCalls
        exp_alerts:
          - exp_labels: {job: shop, seawall_policy: product, severity: warning}
            exp_annotations:
              summary: Policy product rejects 25% of its calls.
              description: Split seawall_blocks_total by seawall_cause to distinguish a traffic spike from an outage.

  - name: Edge rejections are divided by the calls of all policies
    interval: 1m
    input_series:
      - series: 'seawall_calls_total{job="shop", seawall_policy="edge"}'
        values: 0x20
      - series: 'seawall_blocks_total{job="shop", seawall_policy="edge", seawall_cause="limit"}'
        values: 0+100x20
      - series: 'seawall_calls_total{job="shop", seawall_policy="product"}'
        values: 0+400x20
    alert_rule_test:
      - {eval_time: 15m, alertname: SeawallBlockingManyCalls, exp_alerts: []}
      - eval_time: 15m
        alertname: SeawallEdgeBlockingManyCalls
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: The global inbound rules (edge) reject 20% of all calls.
              description: Split seawall_blocks_total by seawall_cause to distinguish a traffic spike from overload.

  - name: Degraded responses fire until they stop
    interval: 1m
    input_series:
      - series: 'seawall_calls_total{job="shop", seawall_policy="product"}'
        values: 0+50x30
      - series: 'seawall_blocks_total{job="shop", seawall_policy="product", seawall_cause="breaker-open"}'
        values: 0+50x30
      - series: 'seawall_degrades_total{job="shop", seawall_policy="product", seawall_step="last-good"}'
        values: 0+50x15 750x14
    alert_rule_test:
      - {eval_time: 4m, alertname: SeawallServingDegradedAnswers, exp_alerts: []}
      - eval_time: 12m
        alertname: SeawallServingDegradedAnswers
        exp_alerts:
          - exp_labels: {job: shop, seawall_policy: product, severity: warning}
            exp_annotations:
              summary: Fallbacks serve 50% of the calls of policy product.
              description: Callers still receive responses, but last-good cache entries expire at max_age.
      - {eval_time: 25m, alertname: SeawallServingDegradedAnswers, exp_alerts: []}

  - name: An open breaker fires during its probes, and a brief trip does not
    interval: 1m
    input_series:
      - series: 'seawall_breakers{job="shop", seawall_policy="bank", seawall_state="open"}'
        values: 0 1 0 1 1 0
      - series: 'seawall_breakers{job="shop", seawall_policy="bank", seawall_state="half-open"}'
        values: 0 0 1 0 0 0
      - series: 'seawall_breakers{job="shop", seawall_policy="stock", seawall_state="open"}'
        values: 0 0 0 1 0 0
      - series: 'seawall_breakers{job="shop", seawall_policy="stock", seawall_state="closed"}'
        values: 1 1 1 0 1 1
    alert_rule_test:
      - {eval_time: 2m, alertname: SeawallBreakerOpen, exp_alerts: []}
      - eval_time: 3m
        alertname: SeawallBreakerOpen
        exp_alerts:
          - exp_labels: {job: shop, seawall_policy: bank, severity: critical}
            exp_annotations:
              summary: A breaker of policy bank has not closed for two minutes.
              description: The admin page names the route and host. The breaker closes only after successful probe calls.
      - {eval_time: 5m, alertname: SeawallBreakerOpen, exp_alerts: []}

  - name: Repeated recoveries are flapping, and one on each replica is not
    interval: 1m
    input_series:
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="bank", instance="a"}'
        values: 0+1x15
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="stock", instance="a"}'
        values: 0 1x14
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="stock", instance="b"}'
        values: 0 1x14
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="stock", instance="c"}'
        values: 0 1x14
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="stock", instance="d"}'
        values: 0 1x14
      - series: 'seawall_recoveries_total{job="shop", seawall_policy="stock", instance="e"}'
        values: 0 1x14
    alert_rule_test:
      - {eval_time: 2m, alertname: SeawallBreakerFlapping, exp_alerts: []}
      - eval_time: 10m
        alertname: SeawallBreakerFlapping
        exp_alerts:
          - exp_labels: {job: shop, seawall_policy: bank, severity: warning}
            exp_annotations:
              summary: Breakers of policy bank are repeatedly opening and closing.
              description: The dependency passes probes and fails under load. Limit concurrency, or raise open_for.

  - name: A tier below its best level fires after ten minutes
    interval: 1m
    input_series:
      - series: 'seawall_tier_level{job="shop", seawall_tier="prices"}'
        values: 1 3x15
      - series: 'seawall_tier_level{job="shop", seawall_tier="ranks"}'
        values: 1x16
      - series: 'seawall_tier_level{job="untiered"}'
        values: 0x16
    alert_rule_test:
      - {eval_time: 9m, alertname: SeawallTierLowered, exp_alerts: []}
      - eval_time: 12m
        alertname: SeawallTierLowered
        exp_alerts:
          - exp_labels: {job: shop, seawall_tier: prices, severity: warning}
            exp_annotations:
              summary: Tier prices is at level 3.
              description: A better level is not ready, or the tier is pinned. The admin page shows which.

  - name: An unreachable Redis fires, and an unconfigured one does not
    interval: 1m
    input_series:
      - series: 'seawall_fleet_up{job="shop"}'
        values: 1 1 0 0 0 1
      - series: 'seawall_fleet_configured{job="shop"}'
        values: 1x5
      - series: 'seawall_fleet_up{job="alone"}'
        values: 0x5
      - series: 'seawall_fleet_configured{job="alone"}'
        values: 0x5
    alert_rule_test:
      - {eval_time: 1m, alertname: SeawallRedisLost, exp_alerts: []}
      - eval_time: 3m
        alertname: SeawallRedisLost
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations:
              summary: Redis is unreachable from 1 of the replicas.
              description: Shared limits follow on_error, and cache entries and overrides are not shared.
      - {eval_time: 5m, alertname: SeawallRedisLost, exp_alerts: []}

  - name: Rejected rules fire until they are fixed
    interval: 1m
    input_series:
      - series: 'seawall_rules_rejected{job="shop"}'
        values: 0 1 1 1 0
    alert_rule_test:
      - {eval_time: 1m, alertname: SeawallRulesRejected, exp_alerts: []}
      - eval_time: 2m
        alertname: SeawallRulesRejected
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: New rules were rejected by 1 of the replicas.
              description: The previous rules are still active, but a restart would fail. The log gives the line and the fix.
      - {eval_time: 4m, alertname: SeawallRulesRejected, exp_alerts: []}

  - name: A misconfiguration fires until it is fixed
    interval: 1m
    input_series:
      - series: 'seawall_rules_misconfigurations{job="shop", instance="a"}'
        values: 1x7 0x3
    alert_rule_test:
      - {eval_time: 4m, alertname: SeawallMisconfigured, exp_alerts: []}
      - eval_time: 6m
        alertname: SeawallMisconfigured
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: Rate limits do not tell clients apart on 1 of the replicas.
              description: Set trusted_proxies, or fix the Key function. The log and the admin page say which.
      - {eval_time: 9m, alertname: SeawallMisconfigured, exp_alerts: []}

  - name: Rules that differ for longer than a rollout fire
    interval: 1m
    input_series:
      - series: 'seawall_rules_info{job="shop", instance="a", seawall_digest="0a1b"}'
        values: 1x20
      - series: 'seawall_rules_info{job="shop", instance="b", seawall_digest="0a1b"}'
        values: 1x20
      - series: 'seawall_rules_info{job="shop", instance="c", seawall_digest="9f8e"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 10m, alertname: SeawallRulesDiffer, exp_alerts: []}
      - eval_time: 16m
        alertname: SeawallRulesDiffer
        exp_alerts:
          - exp_labels: {job: shop, severity: warning}
            exp_annotations:
              summary: Replicas run 2 different sets of rules.
              description: seawall_rules_info gives each replica's digest.
