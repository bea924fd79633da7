// Package failover tests replicas that lose the API server, on a real cluster.
package failover
