package local

import "edgeproxy.io/edgeproxy/pkg/filter/cow"

// withoutEarlierRuns takes from containers' statuses each lastState that a newer
// container has followed. It is for the time in which a reboot is being ordered: a
// shutdown ends many containers with 0, which launch-priority would take for their
// work being done. One that waits to be restarted has no newer container yet.
func withoutEarlierRuns(statuses []any) []any {
	current := make([]any, len(statuses))
	for i, status := range statuses {
		current[i] = status
		last := cow.String(status, "lastState", "terminated", "containerID")
		replaced := last != "" && last != cow.String(status, "containerID")
		if replaced || cow.Map(status, "state", "running") != nil {
			current[i] = cow.Delete(cow.Map(status), "lastState")
		}
	}
	return current
}
