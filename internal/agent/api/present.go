package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"edgeproxy.io/edgeproxy/internal/agent/responses"
	"edgeproxy.io/edgeproxy/internal/agent/table"
	"edgeproxy.io/edgeproxy/internal/kube/apirequest"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// writeObject answers with one object.
func (q *request) writeObject(ctx context.Context, code int, object []byte) error {
	if q.onObject != nil {
		q.onObject(object)
	}
	q.noteGet(object)
	object = q.withBookkeeping(object)
	f, kind := q.format, kindOf(object)
	switch {
	case kind.Kind == "Status":
	case f.as.Kind == kindTable:
		return q.writeTable(ctx, code, metav1.ListMeta{ResourceVersion: gjson.GetBytes(object, "metadata.resourceVersion").String()}, [][]byte{object})
	case f.as.Kind != "":
		kind, object = f.as.GroupVersion().WithKind(kindMetadata), metadataOf(f.as.GroupVersion(), object)
	}
	return q.write(code, kind, object)
}

// writeList answers with a list. Only a table and YAML, which are for people, are encoded whole.
func (q *request) writeList(ctx context.Context, list objectList) error {
	plain := list.item
	full := func(i int) []byte { return q.withBookkeeping(plain(i)) }
	switch as := q.format.as; as.Kind {
	case kindTable:
		objects := make([][]byte, list.count)
		for i := range objects {
			objects[i] = full(i)
		}
		return q.writeTable(ctx, http.StatusOK, list.meta, objects)
	case "":
		list.item = full
	default:
		list.kind = as.GroupVersion().WithKind(kindMetadataList)
		list.item = func(i int) []byte { return metadataOf(as.GroupVersion(), full(i)) }
	}

	switch q.format.forKind(list.kind).mediaType {
	case runtime.ContentTypeYAML:
		var whole bytes.Buffer
		_ = list.writeJSON(&whole) // a buffer takes everything
		return q.write(http.StatusOK, list.kind, whole.Bytes())
	case runtime.ContentTypeProtobuf:
		write, err := list.inProtobuf()
		if err == nil {
			q.stream(runtime.ContentTypeProtobuf, write)
			return nil
		}
		if !errors.Is(err, errUnknownFields) {
			return apierrors.NewInternalError(err)
		}
		q.newerKinds.add(q.info.GVR().GroupVersion().WithKind(list.itemKind().Kind))
	}
	q.stream(runtime.ContentTypeJSON, list.writeJSON)
	return nil
}

func (q *request) write(code int, kind schema.GroupVersionKind, object []byte) error {
	f := q.format.forKind(kind)
	body, err := f.encode(kind, object)
	if errors.Is(err, errUnknownFields) {
		q.newerKinds.add(q.info.GVR().GroupVersion().WithKind(kind.Kind))
		f.mediaType, body, err = runtime.ContentTypeJSON, object, nil
	}
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	q.relay(transport.Response{Code: code, Header: http.Header{"Content-Type": {f.mediaType}}, Body: body})
	return nil
}

func (q *request) writeTable(ctx context.Context, code int, meta metav1.ListMeta, objects [][]byte) error {
	t, err := q.tabulator(ctx)
	if err != nil {
		return err
	}
	body, err := t.table(meta, objects)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	return q.write(code, q.format.as, body)
}

// tabulator prints the tables of one request.
type tabulator struct {
	printer table.Printer
	kind    schema.GroupVersionKind
	include metav1.IncludeObjectPolicy
	// headed says that the columns have been sent; a watch sends them once.
	headed bool
}

func (q *request) tabulator(ctx context.Context) (*tabulator, error) {
	t := &tabulator{kind: q.format.as, include: metav1.IncludeObjectPolicy(q.info.Query.Get("includeObject"))}
	switch t.include {
	case "", metav1.IncludeMetadata, metav1.IncludeObject, metav1.IncludeNone:
	default:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("unrecognized includeObject value: %q", t.include))
	}
	t.printer = q.printer(ctx)
	return t, nil
}

func (q *request) printer(ctx context.Context) table.Printer {
	switch q.info.Subresource {
	case "", "status":
	case "scale":
		return table.Scale()
	default:
		return table.Default()
	}
	if printer, ok := table.Builtin(q.info.GR()); ok {
		return printer
	}
	if scheme.Scheme.IsGroupRegistered(q.info.APIGroup) {
		return table.Default()
	}
	read := responses.Get{Path: path.Join(apirequest.ColumnsPath, q.info.APIGroup, q.info.APIVersion, q.info.Resource)}
	var columns []table.Column
	if response, _, err := q.discover(ctx, read, transport.Request{Method: http.MethodGet, URI: read.Path, Token: q.caller.Token}); err != nil ||
		response.Code != http.StatusOK || json.Unmarshal(response.Body, &columns) != nil {
		return table.Default()
	}
	return table.Custom(columns)
}

func (t *tabulator) table(meta metav1.ListMeta, objects [][]byte) ([]byte, error) {
	out := metav1.Table{ListMeta: meta, Rows: make([]metav1.TableRow, len(objects))}
	out.SetGroupVersionKind(t.kind)
	if !t.headed {
		out.ColumnDefinitions, t.headed = t.printer.Columns(), len(objects) > 0
	}
	now := time.Now()
	for i, object := range objects {
		cells, err := t.printer.Cells(object, now)
		if err != nil {
			return nil, err
		}
		out.Rows[i].Cells = cells
		switch t.include {
		case metav1.IncludeNone:
		case metav1.IncludeObject:
			out.Rows[i].Object = runtime.RawExtension{Raw: object}
		default:
			out.Rows[i].Object = runtime.RawExtension{Raw: metadataOf(t.kind.GroupVersion(), object)}
		}
	}
	return json.Marshal(out)
}
