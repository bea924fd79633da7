// Command edgeproxy gives each edge node its own view of a Kubernetes cluster.
package main

import "edgeproxy.io/edgeproxy/cmd/edgeproxy/app"

func main() { app.Main() }
