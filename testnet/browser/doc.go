// Package browser holds the tests that drive the dashboard in headless Chromium and Firefox.
// It is a module of its own, so that `go test ./...` in the root needs only Go.
package browser
