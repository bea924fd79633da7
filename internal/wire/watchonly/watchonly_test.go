package watchonly

import (
	"reflect"
	"testing"

	"edgeproxy.io/edgeproxy/internal/wire/canon"
)

func TestBothCopiesComeBack(t *testing.T) {
	const listed = `{"added":"<é>","list":[1,2],"same":9007199254740993,"serial":1,"metadata":{"name":"a","resourceVersion":"7"}}`
	const got = `{"list":[2],"removed":{"a":"},"},"same":9007199254740993,"serial":9007199254740995,"metadata":{"name":"a","resourceVersion":"7"}}`
	streamed, err := Join([]byte(listed), []byte(got))
	if err != nil {
		t.Fatal(err)
	}
	// A hold encodes the node's copy anew.
	content, _ := canon.Unmarshal(streamed)
	again, _ := canon.Marshal(content)
	want, _ := canon.Unmarshal([]byte(got))
	for _, data := range [][]byte{streamed, again.JSON} {
		object, err := Got(data)
		if content, _ := canon.Unmarshal(object); err != nil || !reflect.DeepEqual(content, want) {
			t.Errorf("the copy for gets is %s, %v", object, err)
		}
	}
	if object := Listed(streamed); string(object) != listed {
		t.Errorf("the copy for lists is %s", object)
	}
}

func TestOneCopySurvivesWhateverItsKeys(t *testing.T) {
	for _, object := range []string{`{"a":1,"metadata":{}}`, `{"!get":{"a":2},"a":1,"metadata":{}}`} {
		streamed, err := Join([]byte(object), []byte(object))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Got(streamed); string(Listed(streamed)) != object || string(got) != object || err != nil {
			t.Errorf("%s came back as %s and %s, %v", object, Listed(streamed), got, err)
		}
	}
}
