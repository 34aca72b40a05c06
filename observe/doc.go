// Package observe is a Guard's telemetry. An [Observer] turns each [Event] into
// spans, span events, metrics, log lines and calls to subscribers, and a
// [Snapshot] holds the Guard's state at one instant.
//
// Each Guard creates its own Observer. Programs receive events from
// Guard.Subscribe and snapshots from Guard.Snapshot:
//
//	cancel := g.Subscribe(func(e observe.Event) { fmt.Println(e) })
//	defer cancel()
//
// Seawall uses only the OpenTelemetry API, so nothing is exported until the
// program installs an SDK. docs/telemetry.md lists every signal.
package observe
