// Package render tests `edgeproxy render --kubeconfig` against a real API server.
package render
