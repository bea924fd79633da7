// Package fault records what local clients of real agents see under injected
// faults, and gives those histories to the checkers in package check.
// docs/guarantees.md describes the promises and the faults.
package fault
