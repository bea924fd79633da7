package canon

import (
	"bytes"
	"strconv"
)

const versionField = `"resourceVersion":"`

// splitVersion cuts canonical JSON before its resourceVersion, which comes last.
func splitVersion(data []byte) (head []byte, version uint64, ok bool) {
	const maxTail = len(versionField) + len(`18446744073709551615"}}`)
	from := max(len(data)-maxTail, 0)
	i := bytes.LastIndex(data[from:], []byte(versionField))
	if i < 0 {
		return data, 0, false
	}
	digits, _ := bytes.CutSuffix(data[from+i+len(versionField):], []byte(`"}}`))
	version, err := strconv.ParseUint(string(digits), 10, 64)
	return data[:from+i], version, err == nil
}

// Version returns the resourceVersion in canonical JSON, or 0.
func Version(data []byte) uint64 {
	_, version, _ := splitVersion(data)
	return version
}

// WithVersion returns canonical JSON with another resourceVersion. The result may be data itself.
func WithVersion(data []byte, version uint64) []byte {
	head, old, ok := splitVersion(data)
	if !ok || old == version {
		return data
	}
	changed := append(make([]byte, 0, len(data)+8), head...)
	changed = strconv.AppendUint(append(changed, versionField...), version, 10)
	return append(changed, `"}}`...)
}
