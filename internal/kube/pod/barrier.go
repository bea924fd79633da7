package pod

// A container that launch-priority holds has the variable BarrierEnv, with a field
// path that kubelet cannot resolve: BarrierPrefix and the container it waits for.
const (
	BarrierEnv    = "KRUISE_CONTAINER_BARRIER"
	BarrierPrefix = "waiting for container "
)
