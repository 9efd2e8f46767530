// Package testing groups what only tests, benchmarks and the demo use: the sandbox, the demo that runs on it, and
// kube-scheduler itself as the reference. No released program imports any of it.
package testing
