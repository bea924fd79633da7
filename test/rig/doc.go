// Package rig runs real clusters, proxies and agents on loopback, for tests,
// the demo and the benchmark.
//
// Functions named Start… return errors and leave Close to the caller. Their
// New… twins take a testing.TB, fail the test on an error, clean up after it,
// print the ends of the logs if it failed, and fail it if a process reported a
// data race:
//
//	cluster := rig.NewCluster(t, rig.ClusterOptions{})
//	rig.Check(t, cluster.CreateNode(t.Context(), "edge-1", nil))
//	proxy := cluster.NewProxy(t, rig.ProxyOptions{Config: "filters: [{type: topology}]"})
//	link := rig.NewLink(t, proxy.Addr)
//	agent := proxy.NewAgent(t, rig.AgentOptions{Node: "edge-1", Servers: []string{link.Addr}})
//	out := rig.Must(agent.Kubectl(t.Context(), "get", "services"))(t)
//
// A context bounds only the call that it is passed to, never a process's life.
// No process outlives the program that started it.
package rig
