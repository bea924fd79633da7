//go:build node

package noderig

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// The images on every node. Each holds busybox, and has its own name in the
// variable IMAGE, by which a script can tell that its image was swapped.
const (
	// Image runs Idle unless it is given a command.
	Image = "edgeproxy.test/busybox:idle"
	// ExitImage exits with 0 unless it is given a command.
	ExitImage = "edgeproxy.test/busybox:exit"

	pauseImage = "edgeproxy.test/busybox:pause"
)

// Idle is a script that does nothing until SIGTERM, and then exits with 143.
const Idle = "trap 'exit 143' TERM; while :; do sleep 3600 & wait; done"

type file struct {
	header tar.Header
	data   []byte
}

func regular(name string, data []byte) file {
	return file{header: tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}, data: data}
}

func archive(files []file) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for i := range files {
		if err := writer.WriteHeader(&files[i].header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(files[i].data); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}

func busyboxLayer() ([]byte, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	applets, err := run(path, "--list")
	if err != nil {
		return nil, err
	}
	files := []file{
		{header: tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}},
		{header: tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}},
		regular("bin/busybox", program),
	}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			files = append(files, file{header: tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}})
		}
	}
	return archive(files)
}

// writeImages writes the images in the format of `docker save`.
func writeImages(path string) error {
	layer, err := busyboxLayer()
	if err != nil {
		return fmt.Errorf("pack busybox: %w", err)
	}
	type entry struct {
		Config           string
		RepoTags, Layers []string
	}
	var manifest []entry
	files := []file{regular("layer.tar", layer)}
	for name, script := range map[string]string{Image: Idle, ExitImage: "exit 0", pauseImage: Idle} {
		config := fmt.Appendf(nil,
			`{"os":"linux","architecture":%q,"config":{"Env":["PATH=/bin",%q],"Cmd":["sh","-c",%q]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, "IMAGE="+name, script, sha256.Sum256(layer))
		configName := fmt.Sprintf("%x.json", sha256.Sum256(config))
		files = append(files, regular(configName, config))
		manifest = append(manifest, entry{Config: configName, RepoTags: []string{name}, Layers: []string{"layer.tar"}})
	}
	manifestJSON, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	data, err := archive(append(files, regular("manifest.json", manifestJSON)))
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}
