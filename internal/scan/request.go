package scan

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
)

const (
	// longPollWait stays under the 30 s at which some servers and load balancers cut a request.
	longPollWait = 20 * time.Second
	// A long poll, and the list of all checks, get longTimeout. Others are small, and a hang should show sooner.
	longTimeout     = 25 * time.Second
	shortTimeout    = 10 * time.Second
	maxTries        = 5
	maxRetryTime    = 8 * time.Second
	maxStaleness    = 5 * time.Second
	maxErrorMessage = 300
)

// consistency is one of Consul's consistency modes.
type consistency int

const (
	defaultRead consistency = iota
	consistentRead
)

// request is one GET of the catalog.
type request struct {
	// path follows /v1/, and is already escaped.
	path  string
	query url.Values
	// after makes it a blocking query, which returns when the index has passed this one.
	after uint64
	wait  time.Duration
	mode  consistency
	// large marks an answer that grows with the whole catalog.
	large bool
}

// answer is what the headers of a response say.
type answer struct {
	index uint64
	// filtered is true if ACLs hid something, and Consul said so.
	filtered      bool
	defaultPolicy string
	bytes         int
}

// escape makes any name one path segment.
func escape(name string) string { return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }

// get sends the request until decode has had a whole, fresh answer. It may call decode several times.
func (c *Client) get(ctx context.Context, r request, decode func(io.Reader) error) (answer, error) {
	query := r.query.Encode()
	if r.after > 0 {
		query += fmt.Sprintf("&index=%d&wait=%s", r.after, r.wait)
	}
	if r.mode == consistentRead {
		query += "&consistent"
	}
	target := c.baseURL + "/v1/" + r.path + "?" + strings.TrimPrefix(query, "&")
	var a answer
	err := c.retry(ctx, r, func(ctx context.Context) (err error) {
		a, err = c.fetch(ctx, target, decode)
		return err
	})
	return a, err
}

// typedRead is a read by the typed client.
type typedRead[T any] func(*api.QueryOptions) (T, *api.QueryMeta, error)

// ask gives a typed read the deadlines and retries of all others.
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

// retry gives each try a deadline and, unless it is a long poll, one of the readers' connections.
func (c *Client) retry(ctx context.Context, r request, try func(context.Context) error) error {
	timeout := shortTimeout
	if r.after > 0 || r.large {
		timeout = longTimeout
	}
	if r.after == 0 {
		select {
		case c.readers <- struct{}{}:
			defer func() { <-c.readers }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		tryCtx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		token := c.token.get()
		err := try(tryCtx)
		if err == nil {
			return struct{}{}, nil
		}
		if last == nil || ctx.Err() == nil {
			last = explain(err, token)
		}
		if !transient(err) && (status(err) != http.StatusForbidden || !c.token.rotated(token)) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(maxRetryTime), backoff.WithBackOff(newBackOff(100*time.Millisecond)))
	if err != nil {
		return last
	}
	return nil
}

func newBackOff(first time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: 3 * time.Second}
}

var errStale = errors.New("a server without a current leader answered")

func (c *Client) fetch(ctx context.Context, target string, decode func(io.Reader) error) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return answer{}, err
	}
	response, err := c.http.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorMessage))
		return answer{}, api.StatusError{Code: response.StatusCode, Body: string(text)}
	}
	header := response.Header
	a := answer{
		filtered:      header.Get("X-Consul-Results-Filtered-By-Acls") == "true",
		defaultPolicy: header.Get("X-Consul-Default-Acl-Policy"),
	}
	if a.index, _ = strconv.ParseUint(header.Get("X-Consul-Index"), 10, 64); a.index == 0 {
		return a, errors.New("the answer has no Raft index")
	}
	lastContact, _ := strconv.Atoi(header.Get("X-Consul-Lastcontact"))
	if header.Get("X-Consul-Knownleader") == "false" || time.Duration(lastContact)*time.Millisecond > maxStaleness {
		return a, errStale
	}
	body := &countingReader{Reader: response.Body}
	if err := decode(body); err != nil {
		return a, fmt.Errorf("the answer is cut short or damaged: %w", err)
	}
	_, err = io.Copy(io.Discard, body)
	a.bytes = body.n
	return a, err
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

// status gives the HTTP status behind an error, or 0.
func status(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// says reports whether Consul refused with one of these words.
func says(err error, words ...string) bool {
	refusal, _ := errors.AsType[api.StatusError](err)
	for _, word := range words {
		if strings.Contains(strings.ToLower(refusal.Body), word) {
			return true
		}
	}
	return false
}

func transient(err error) bool {
	if _, badCertificate := errors.AsType[*tls.CertificateVerificationError](err); badCertificate {
		return false
	}
	code := status(err)
	return code == 0 || code == http.StatusTooManyRequests ||
		code >= http.StatusInternalServerError && !says(err, unknownKind, unlicensed, notANumber, "no path to datacenter")
}

// failure is an error in words for the report, which keeps its cause for status and says.
type failure struct {
	text  string
	cause error
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.cause }

func explain(err error, token string) error {
	text := err.Error()
	if refusal, ok := errors.AsType[api.StatusError](err); ok {
		text = fmt.Sprintf("Consul answered %d: %s", refusal.Code, strings.Join(strings.Fields(refusal.Body), " "))
	} else if errors.Is(err, context.DeadlineExceeded) {
		text = "no answer in time"
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		text = wrapped.Err.Error()
	}
	if token != "" {
		text = strings.ReplaceAll(text, token, "<token>")
	}
	return &failure{text, err}
}
