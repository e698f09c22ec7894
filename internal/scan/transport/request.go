package transport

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

	"github.com/go-faster/jx"
	"github.com/hashicorp/consul/api"
)

const (
	// BlockingWait stays under the 30 s at which some servers and load balancers cut a request.
	BlockingWait = 20 * time.Second
	// maxStaleness is how long a server may have been out of touch with the leader for its answer to count.
	maxStaleness = 5 * time.Second
	// staleTries are made before the leader is asked. Behind a load balancer, each may reach another server.
	staleTries      = 2
	maxErrorMessage = 300
)

// Consistency is one of Consul's consistency modes.
type Consistency int

// The modes.
const (
	// StaleRead is answered by any server, and consistentRead by the leader, once it has made sure that it still is.
	StaleRead Consistency = iota
	ConsistentRead
)

func (c Consistency) String() string {
	if c == ConsistentRead {
		return "consistent"
	}
	return "stale"
}

// Request is one GET of the catalog.
type Request struct {
	// Path follows /v1/, and is already escaped.
	Path  string
	Query url.Values
	// After makes it a blocking query, which returns when the index has passed this one.
	After uint64
	Wait  time.Duration
	Mode  Consistency
	// AtLeast is an index that the answer is known to have reached. Only a consistent answer may be lower.
	AtLeast uint64
	// Large marks an answer that grows with the whole catalog.
	Large bool
	// Prepaid is true if the caller has taken the first try's token from the budget.
	Prepaid bool
}

func (r Request) url(base string) string {
	target := base + "/v1/" + r.Path + "?" + r.Mode.String()
	if len(r.Query) > 0 {
		target += "&" + r.Query.Encode()
	}
	if r.After > 0 {
		target += fmt.Sprintf("&index=%d&wait=%s", r.After, r.Wait)
	}
	return target
}

// Answer is what the headers of a response say.
type Answer struct {
	Index uint64
	// Filtered is true if ACLs hid something, and Consul said so.
	Filtered      bool
	DefaultPolicy string
	// Translates is true if the agent gives WAN addresses for other datacenters.
	Translates bool
	// TooOld marks a stale answer that does not count. Its body is not decoded.
	TooOld bool
	// Mode is that of the request that was answered in the end, and took is the time until its headers came.
	Mode  Consistency
	Took  time.Duration
	Bytes int
}

// Escape makes any name one path segment.
func Escape(name string) string { return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }

// Get sends the request until decode has had a whole answer that is not too old. It may call decode several times.
func (c *Client) Get(ctx context.Context, r Request, decode func(io.Reader) error) (Answer, error) {
	for tries := 1; ; tries++ {
		var a Answer
		err := c.retry(ctx, r, func(ctx context.Context) (err error) {
			a, err = c.fetch(ctx, r, decode)
			return err
		})
		if IsUnknownToken(err) && r.Mode == StaleRead {
			r.Mode = ConsistentRead
		} else if err != nil || !a.TooOld {
			return a, err
		}
		r.After = 0
		r.Prepaid = false
		if tries == staleTries {
			r.Mode = ConsistentRead
		}
	}
}

// TypedRead is a read by the typed client.
type TypedRead[T any] func(*api.QueryOptions) (T, *api.QueryMeta, error)

// Ask gives a typed read the budget, deadlines and retries of all others.
func Ask[T any](ctx context.Context, c *Client, options api.QueryOptions, read TypedRead[T]) (value T, err error) {
	err = c.retry(ctx, Request{}, func(ctx context.Context) (err error) {
		value, _, err = read(options.WithContext(ctx))
		return err
	})
	return value, err
}

// Raw stands in for the typed client's methods that take no context.
func Raw[T any](c *Client, path string) TypedRead[T] {
	return func(options *api.QueryOptions) (value T, meta *api.QueryMeta, err error) {
		meta, err = c.Typed.Raw().Query(path, &value, options)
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

func (c *Client) fetch(ctx context.Context, r Request, decode func(io.Reader) error) (Answer, error) {
	sent := time.Now()
	response, err := c.open(ctx, r.url(c.baseURL))
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	a := readHeaders(r, response.Header)
	a.Took = time.Since(sent)
	if a.Index == 0 {
		return a, errors.New("the answer has no Raft index")
	}
	body := &countingReader{Reader: response.Body}
	if !a.TooOld {
		if err := decode(body); err != nil {
			return a, fmt.Errorf("the answer is cut short or damaged: %w", err)
		}
	}
	_, err = io.Copy(io.Discard, body)
	a.Bytes = body.n
	return a, err
}

func readHeaders(r Request, header http.Header) Answer {
	index, _ := strconv.ParseUint(header.Get("X-Consul-Index"), 10, 64)
	lastContact, _ := strconv.Atoi(header.Get("X-Consul-Lastcontact"))
	outOfTouch := header.Get("X-Consul-Knownleader") == "false" || time.Duration(lastContact)*time.Millisecond > maxStaleness
	return Answer{
		Index:         index,
		Filtered:      header.Get("X-Consul-Results-Filtered-By-Acls") == "true",
		DefaultPolicy: header.Get("X-Consul-Default-Acl-Policy"),
		Translates:    header.Get("X-Consul-Translate-Addresses") == "true",
		TooOld:        r.Mode == StaleRead && (outOfTouch || index < r.AtLeast),
		Mode:          r.Mode,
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

// IgnoreBody is for a request of which only the headers matter.
func IgnoreBody(io.Reader) error { return nil }

// GetOnce is get without the second server: it gives whatever the one that answers says.
func (c *Client) GetOnce(ctx context.Context, r Request) (a Answer, err error) {
	err = c.retry(ctx, r, func(ctx context.Context) (err error) {
		a, err = c.fetch(ctx, r, IgnoreBody)
		return err
	})
	return a, err
}

// AskAgent makes one try. What an agent says of itself is extra evidence, which is not worth a wait.
func (c *Client) AskAgent(ctx context.Context, path string, decode func(*jx.Decoder) error) error {
	token := c.token.get()
	err := c.send(ctx, Request{}, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, agentTimeout)
		defer cancel()
		response, err := c.open(ctx, c.baseURL+"/v1/"+path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return Buffered(decode)(response.Body)
	})
	if err != nil {
		return explain(err, token)
	}
	return nil
}
