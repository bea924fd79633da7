package join

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
)

// record is what a machine knows of its joining. It is the first file written and
// the last removed, so after a power cut both join and leave can finish the job.
type record struct {
	Settings
	// Runtime is the endpoint that kubelet was given.
	Runtime runtime `json:"runtime"`
	// Program is the SHA-256 of the program that the agent was last started with.
	Program string `json:"program"`
	// Created lists the files, links and folders that join has made, each folder before what it holds.
	Created []string `json:"created"`
	// Unfinished is set until the units run with the files.
	Unfinished bool `json:"unfinished,omitempty"`
}

// readRecord returns nil if the machine has not joined.
func readRecord(t *tree) (*record, error) {
	if !t.exists(recordFile) {
		return nil, nil
	}
	data, err := t.read(recordFile)
	if err != nil {
		return nil, err
	}
	var r record
	if err = json.Unmarshal(data, &r); err == nil && slices.ContainsFunc(r.Created, notClean) {
		err = fs.ErrInvalid
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); restore it, or remove the files that docs/join.md lists", t.at(recordFile), err)
	}
	return &r, nil
}

func notClean(name string) bool { return !path.IsAbs(name) || path.Clean(name) != name }

// file is for root alone, since HTTPS_PROXY may hold a password.
func (r record) file() file {
	data, _ := json.MarshalIndent(r, "", "  ") // It holds only strings.
	return file{path: recordFile, content: append(data, '\n'), mode: 0o600}
}

// refuseOtherSetUp fails for a machine that has become a node by other means than join.
func refuseOtherSetUp(t *tree) error {
	const byHand = "its agent was set up by hand. Keep that, or stop the agent and kubelet and remove their files"
	const byKubeadm = "by kubeadm or the like. Undo that first, as with 'kubeadm reset'"
	for _, sign := range []struct{ path, how string }{
		{"/etc/kubernetes/kubelet.conf", byKubeadm},
		{"/etc/kubernetes/bootstrap-kubelet.conf", byKubeadm},
		{"/var/lib/kubelet/pki/kubelet-client-current.pem", byKubeadm},
		{"/var/lib/kubelet/kubeconfig", byKubeadm},
		{"/var/lib/rancher/k3s/agent", "by k3s. Uninstall that first"},
		{environmentFile, byHand}, {agentUnitFile, byHand}, {dropInFile, byHand}, {kubeconfigFile, byHand}, {certFile, byHand},
	} {
		if t.exists(sign.path) {
			return errors.New("this machine has already joined a cluster, as " + t.at(sign.path) + " shows: " + sign.how)
		}
	}
	return nil
}
