package scan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	// blockingWait stays under the 30 s at which some servers and load balancers cut a request.
	blockingWait = 20 * time.Second
	// maxStaleness is how long a server may have been out of touch with the leader for its answer to count.
	maxStaleness = 5 * time.Second
	// staleTries are made before the leader is asked. Behind a load balancer, each may reach another server.
	staleTries      = 2
	maxErrorMessage = 300
)

// consistency is one of Consul's consistency modes.
type consistency int

const (
	// staleRead is answered by any server, and consistentRead by the leader, once it has made sure that it still is.
	staleRead consistency = iota
	consistentRead
)

func (c consistency) String() string {
	if c == consistentRead {
		return "consistent"
	}
	return "stale"
}

// request is one GET of the catalog.
type request struct {
	// path follows /v1/, and is already escaped.
	path  string
	query url.Values
	// after makes it a blocking query, which returns when the index has passed this one.
	after uint64
	wait  time.Duration
	mode  consistency
	// atLeast is an index that the answer is known to have reached. Only a consistent answer may be lower.
	atLeast uint64
	// large marks an answer that grows with the whole catalog.
	large bool
	// prepaid is true if the caller has taken the first try's token from the budget.
	prepaid bool
}

func (r request) url(base string) string {
	target := base + "/v1/" + r.path + "?" + r.mode.String()
	if len(r.query) > 0 {
		target += "&" + r.query.Encode()
	}
	if r.after > 0 {
		target += fmt.Sprintf("&index=%d&wait=%s", r.after, r.wait)
	}
	return target
}

// answer is what the headers of a response say.
type answer struct {
	index uint64
	// filtered is true if ACLs hid something, and Consul said so.
	filtered      bool
	defaultPolicy string
	// translates is true if the agent gives WAN addresses for other datacenters.
	translates bool
	// tooOld marks a stale answer that does not count. Its body is not decoded.
	tooOld bool
	// mode is that of the request that was answered in the end, and took is the time until its headers came.
	mode  consistency
	took  time.Duration
	bytes int
}

// escape makes any name one path segment.
func escape(name string) string { return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }

// get sends the request until decode has had a whole answer that is not too old. It may call decode several times.
func (c *Client) get(ctx context.Context, r request, decode func(io.Reader) error) (answer, error) {
	for tries := 1; ; tries++ {
		var a answer
		err := c.retry(ctx, r, func(ctx context.Context) (err error) {
			a, err = c.fetch(ctx, r, decode)
			return err
		})
		if unknownToken(err) && r.mode == staleRead {
			r.mode = consistentRead
		} else if err != nil || !a.tooOld {
			return a, err
		}
		r.after = 0
		r.prepaid = false
		if tries == staleTries {
			r.mode = consistentRead
		}
	}
}

// typedRead is a read by the typed client.
type typedRead[T any] func(*api.QueryOptions) (T, *api.QueryMeta, error)

// ask gives a typed read the budget, deadlines and retries of all others.
func ask[T any](ctx context.Context, c *Client, options api.QueryOptions, read typedRead[T]) (value T, err error) {
	err = c.retry(ctx, request{}, func(ctx context.Context) (err error) {
		value, _, err = read(options.WithContext(ctx))
		return err
	})
	return value, err
}

// raw stands in for the typed client's methods that take no context.
func raw[T any](c *Client, path string) typedRead[T] {
	return func(options *api.QueryOptions) (value T, meta *api.QueryMeta, err error) {
		meta, err = c.typed.Raw().Query(path, &value, options)
		return value, meta, err
	}
}

// open sends a GET. Any status but 200 is an error. The caller closes the body.
func (c *Client) open(ctx context.Context, target string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(req)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorMessage))
	return nil, api.StatusError{Code: response.StatusCode, Body: string(text)}
}

func (c *Client) fetch(ctx context.Context, r request, decode func(io.Reader) error) (answer, error) {
	sent := time.Now()
	response, err := c.open(ctx, r.url(c.baseURL))
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	a := readHeaders(r, response.Header)
	a.took = time.Since(sent)
	if a.index == 0 {
		return a, errors.New("the answer has no Raft index")
	}
	body := &countingReader{Reader: response.Body}
	if !a.tooOld {
		if err := decode(body); err != nil {
			return a, fmt.Errorf("the answer is cut short or damaged: %w", err)
		}
	}
	_, err = io.Copy(io.Discard, body)
	a.bytes = body.n
	return a, err
}

func readHeaders(r request, header http.Header) answer {
	index, _ := strconv.ParseUint(header.Get("X-Consul-Index"), 10, 64)
	lastContact, _ := strconv.Atoi(header.Get("X-Consul-Lastcontact"))
	outOfTouch := header.Get("X-Consul-Knownleader") == "false" || time.Duration(lastContact)*time.Millisecond > maxStaleness
	return answer{
		index:         index,
		filtered:      header.Get("X-Consul-Results-Filtered-By-Acls") == "true",
		defaultPolicy: header.Get("X-Consul-Default-Acl-Policy"),
		translates:    header.Get("X-Consul-Translate-Addresses") == "true",
		tooOld:        r.mode == staleRead && (outOfTouch || index < r.atLeast),
		mode:          r.mode,
	}
}

type countingReader struct {
	io.Reader
	n int
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.n += n
	return n, err
}

func ignoreBody(io.Reader) error { return nil }
