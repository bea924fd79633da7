package api

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"sort"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"edgeproxy.io/edgeproxy/internal/agent/store"
	"edgeproxy.io/edgeproxy/pkg/transport"
)

// serveCollection answers a list or a watch.
func (q *request) serveCollection(ctx context.Context) error {
	if q.info.Subresource != "" { // /watch/RESOURCE/NAME/status
		return apierrors.NewGenericServerResponse(http.StatusNotFound, q.info.Verb, schema.GroupResource{}, "", "", 0, false)
	}
	opts, err := q.listOptions()
	if err != nil {
		return err
	}
	version, err := parseVersion(opts.ResourceVersion)
	if err != nil {
		return err
	}

	if _, own := parsePage(opts.Continue); opts.Continue != "" && !own && !opts.Watch {
		// The first page was forwarded, or the token is one for the cluster to refuse.
		return q.seated(ctx, func(ctx context.Context) error { return q.forwardAndAnswer(ctx, nil) })
	}

	query := q.query(opts)
	c, err := q.Store.Acquire(ctx, q.caller, query)
	if err != nil {
		return q.serveWithoutCollection(ctx, opts, err)
	}
	defer c.Release()
	q.Store.ForgetResponse(q.caller.Owner, listOfQuery(query))
	q.answeredBy("store")
	kind := q.info.GVR().GroupVersion().WithKind(c.Kind())
	if opts.Watch {
		return q.watch(ctx, c, kind, opts, version)
	}
	kind.Kind += "List"
	return q.list(ctx, c, kind, opts, version)
}

func (q *request) listOptions() (*internalversion.ListOptions, error) {
	opts := &internalversion.ListOptions{}
	if err := metascheme.ParameterCodec.DecodeParameters(q.info.Query, metav1.SchemeGroupVersion, opts); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	opts.Watch = q.info.Verb == "watch"
	internalversion.SetListOptionsDefaults(opts, true)
	if problems := validation.ValidateListOptions(opts, true); len(problems) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", problems)
	}
	return opts, nil
}

func parseVersion(text string) (uint64, error) {
	if text == "" {
		return 0, nil
	}
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %q", text))
	}
	return version, nil
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

// query spells the selectors in one way, so that equal ones share a subscription.
func (q *request) query(opts *internalversion.ListOptions) transport.Query {
	query := transport.Query{Resource: q.info.GVR(), Namespace: q.info.Namespace}
	if opts.LabelSelector != nil {
		query.LabelSelector = opts.LabelSelector.String()
	}
	var terms []fields.Selector
	if opts.FieldSelector != nil && !opts.FieldSelector.Empty() {
		terms = append(terms, opts.FieldSelector)
	}
	if len(q.info.Parts) > 1 { // the old form /watch/RESOURCE/NAME
		terms = append(terms, fields.OneTermEqualSelector("metadata.name", q.info.Name))
	}
	query.FieldSelector = fields.AndSelectors(terms...).String()
	return query
}

// wantsExactList reports whether the version, if any, is the only one that will do.
// Without a match, a version and a limit have always meant that.
func wantsExactList(opts *internalversion.ListOptions) bool {
	return opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact || opts.ResourceVersionMatch == "" && opts.Limit > 0
}

// page is what a continue token holds.
type page struct {
	Version uint64 `json:"rv"`
	After   string `json:"after"`
}

func (p page) token() string {
	data, _ := json.Marshal(p) // a number and a string
	return base64.RawURLEncoding.EncodeToString(data)
}

// parsePage reports whether a continue token is this agent's own.
func parsePage(token string) (p page, own bool) {
	data, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || json.Unmarshal(data, &p) != nil {
		return page{}, false
	}
	return p, p.Version != 0 && p.After != ""
}

// listFromCluster answers a list at exactly a version that its collection has not been at.
func (q *request) listFromCluster(ctx context.Context, version uint64) error {
	if q.Store.IsRaised(q.info.GR(), version) {
		return errNotTheClusters(version)
	}
	return q.seated(ctx, func(ctx context.Context) error {
		response, err := q.do(ctx, q.outgoing(nil))
		if err != nil { // on a 410 clients ask for the latest list, which needs no link
			return apierrors.NewResourceExpired("this node has no list at version " + formatVersion(version) + ": " + err.Error())
		}
		return q.answerFromLink(ctx, response, nil)
	})
}

func (q *request) list(ctx context.Context, c *store.Collection, kind schema.GroupVersionKind, opts *internalversion.ListOptions, version uint64) (err error) {
	var from page
	switch {
	case opts.Continue != "" && version != 0:
		return apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	case opts.Continue != "":
		from, _ = parsePage(opts.Continue) // any other has been forwarded
	case version != 0 && wantsExactList(opts):
		if _, own := c.Resume(version); !own {
			return q.listFromCluster(ctx, version)
		}
		from.Version = version
	default:
		err = q.catchUp(ctx, c, opts, version)
	}
	if err != nil {
		return err
	}
	leave, err := q.seats.toList(ctx)
	if err != nil {
		return err
	}
	defer leave()
	items, at, err := c.List(from.Version)
	if err != nil {
		return err
	}

	items = items[sort.Search(len(items), func(i int) bool { return items[i].Key.String() > from.After }):]
	meta := metav1.ListMeta{ResourceVersion: formatVersion(at)}
	if remaining := int64(len(items)) - opts.Limit; opts.Limit > 0 && remaining > 0 {
		items = items[:opts.Limit]
		meta.Continue = page{at, items[len(items)-1].Key.String()}.token()
		if query := q.query(opts); query.LabelSelector == "" && query.FieldSelector == "" {
			meta.RemainingItemCount = &remaining
		}
	}
	return q.writeList(ctx, objectList{kind, meta, len(items), func(i int) []byte { return q.local(items[i]) }})
}
