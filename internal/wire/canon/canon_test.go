package canon_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

func encode(t *testing.T, text string) canon.Encoding {
	t.Helper()
	object, err := canon.Unmarshal([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	encoding, err := canon.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	return encoding
}

func TestBookkeepingComesLast(t *testing.T) {
	e := encode(t, `{"status":{"b":9007199254740993,"a":[1.5,null,true]},"kind":"K","metadata":{"resourceVersion":"7","uid":"u","generation":2,
		"annotations":{"z":"é\n","endpoints.kubernetes.io/last-change-trigger-time":"t"},"managedFields":[],"name":"n"}}`)
	significant := `{"kind":"K","status":{"a":[1.5,null,true],"b":9007199254740993},"metadata":{"name":"n","uid":"u","annotations":{"z":"é\n"`
	rest := `,"endpoints.kubernetes.io/last-change-trigger-time":"t"},"generation":2,"managedFields":[],"resourceVersion":"7"}}`
	if got := string(e.JSON[:e.Significant]); got != significant {
		t.Errorf("significant part:\n got %s\nwant %s", got, significant)
	}
	if got := string(e.JSON[e.Significant:]); got != rest {
		t.Errorf("bookkeeping:\n got %s\nwant %s", got, rest)
	}
	if !bytes.HasPrefix(e.JSON[e.Metadata:], []byte(`{"name"`)) {
		t.Errorf("Metadata points at %s", e.JSON[e.Metadata:])
	}
}

func TestOnlyBookkeepingIsInsignificant(t *testing.T) {
	base := encode(t, `{"metadata":{"name":"n"}}`)
	for text, same := range map[string]bool{
		`{"metadata":{"name":"n","resourceVersion":"2","generation":3,"managedFields":[{}]}}`:              true,
		`{"metadata":{"name":"n","annotations":{"endpoints.kubernetes.io/last-change-trigger-time":"t"}}}`: true,
		`{"metadata":{"name":"n","annotations":{}}}`:                                                       true,
		`{"metadata":{"name":"n","annotations":{"zz":""}}}`:                                                false,
		`{"metadata":{"name":"n","uid":"u"}}`:                                                              false,
		`{"metadata":{"name":"n"},"zz":1}`:                                                                 false,
	} {
		e := encode(t, text)
		if got := bytes.Equal(e.JSON[:e.Significant], base.JSON[:base.Significant]); got != same {
			t.Errorf("%s has the same significant part: %t, want %t", text, got, same)
		}
	}
}

func TestGoValuesEncodeLikeTheirJSON(t *testing.T) {
	got, err := canon.Marshal(map[string]any{
		"metadata": map[string]string{"name": "n"},
		"spec":     struct{ Z, A int32 }{1, 2},
	})
	if want := `{"spec":{"A":2,"Z":1},"metadata":{"name":"n"}}`; err != nil || string(got.JSON) != want {
		t.Errorf("got %s, %v; want %s", got.JSON, err, want)
	}
	for _, bad := range []map[string]any{{"spec": func() {}}, {"metadata": "text"}} {
		if _, err := canon.Marshal(bad); err == nil {
			t.Errorf("%v encoded without an error", bad)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(`{"a":"\"\\<\u0000😀","b":[[],{}],"c":-1e300,"d":12}`)
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := canon.Unmarshal([]byte(text))
		if err != nil {
			return
		}
		object := map[string]any{"spec": spec, "metadata": map[string]any{}}
		e, err := canon.Marshal(object)
		if err != nil {
			t.Fatal(err)
		}
		var want, got any
		reference, _ := json.Marshal(object)
		if spec == nil || json.Unmarshal(reference, &want) != nil {
			return
		}
		if err := json.Unmarshal(e.JSON, &got); err != nil {
			t.Fatalf("%s: %v", e.JSON, err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}
