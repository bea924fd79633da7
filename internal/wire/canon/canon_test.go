package canon_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	kjson "k8s.io/apimachinery/pkg/util/json"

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

func FuzzUnmarshalAgreesWithApimachinery(f *testing.F) {
	for _, value := range []string{
		`0`, `7`, `-0`, `-12`, `012`, `+1`, `1.0`, `1e3`, `e`, `-`, ``, `9223372036854775807`, `9223372036854775808`, `1e999`,
		`true`, `tru`, `null`, `nullx`, `[]`, `[,]`, `[1,]`, `[1 2]`, ` [ 1 , [ ] , { } ] `, `{,}`, `{"a":1,}`, `{"a" 1}`, `{1:1}`, `{"a":{"b":1},"a":{}}`,
		`""`, `"é"`, `"\"\\\n"`, `"\t\/\u00e9\ud83d\ude00\ud83d"`, `"\x"`, `"\`, "\"\xff\"", "\"\n\"", "1}\x00", `1} {`,
		strings.Repeat("[", 200) + strings.Repeat("]", 200),
	} {
		f.Add([]byte(`{"k":` + value + `}`))
		f.Add([]byte(value))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want map[string]any
		wantErr := kjson.Unmarshal(data, &want)
		reused := bytes.Clone(data)
		got, err := canon.Unmarshal(reused)
		clear(reused)
		if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v and %v, want %#v and %v", got, err, want, wantErr)
		}
	})
}

// Digests are made of these bytes, so every release must write the same.
func FuzzStringsAreEscapedAsEver(f *testing.F) {
	for _, s := range []string{"<&>\x7f", `k:{"a":"\"}`, `"<`, `">`, `"&`, "\"\n", "\"é\u2028\xff"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		want := []byte(`"` + s + `"`)
		if strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > 0x7f || r == '"' || r == '\\' }) {
			want, _ = json.Marshal(s)
		}
		got, err := canon.Marshal(map[string]any{"k": s})
		if err != nil || string(got.JSON) != `{"k":`+string(want)+`,"metadata":{}}` {
			t.Fatalf("got %s and %v, want %s", got.JSON, err, want)
		}
	})
}

func BenchmarkUnmarshal(b *testing.B) {
	var endpoints []string
	for i := range 100 {
		endpoints = append(endpoints, fmt.Sprintf(`{"addresses":["10.0.3.%d"],"conditions":{"ready":true,"serving":true,"terminating":false},`+
			`"targetRef":{"kind":"Pod","namespace":"shop","name":"web-%[1]d","uid":"0b1f6c1e-52a7-4c0e-9d55-%012[1]d"},"nodeName":"edge-%[1]d"}`, i))
	}
	data := []byte(`{"endpoints":[` + strings.Join(endpoints, ",") + `]}`)
	for name, decode := range map[string]func([]byte) (map[string]any, error){
		"ours": canon.Unmarshal,
		"stock": func(data []byte) (object map[string]any, err error) {
			err = kjson.Unmarshal(data, &object)
			return object, err
		},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := decode(data); err != nil {
					b.Fatal(err)
				}
			}
		})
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
