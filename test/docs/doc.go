// Package docs tests that the examples in the manual work as written.
package docs
