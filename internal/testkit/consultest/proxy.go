package consultest

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Fault answers a request in an agent's place. It may pass it on to the agent, with next.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy stands before an agent, counts what passes, and breaks it on demand.
type Proxy struct {
	// Addr is the proxy's host and port.
	Addr     string
	Requests atomic.Int64
	// ToLeader counts the requests that only the leader may answer.
	ToLeader atomic.Int64
	// Writes counts requests that were not a GET.
	Writes atomic.Int64
	// PeakConnections is the most that were open at once.
	PeakConnections atomic.Int64

	server *httptest.Server
	fault  atomic.Pointer[Fault]
}

// NewProxy starts a proxy that lasts as long as the test. Given several agents, it sends each request to the next.
func NewProxy(t testing.TB, addrs ...string) *Proxy {
	p := &Proxy{}
	var turn atomic.Int64
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: addrs[int(turn.Add(1))%len(addrs)]})
		},
		Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true},
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.count(r)
		if fault := p.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, r, forward)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	var open []net.Conn
	p.server.Config.ConnState = func(accepted net.Conn, state http.ConnState) {
		if state == http.StateNew { // Only the accepting goroutine gets here.
			open = slices.DeleteFunc(append(open, accepted), isClosed)
			p.PeakConnections.Store(max(p.PeakConnections.Load(), int64(len(open))))
		}
	}
	p.server.Start()
	p.Addr = p.server.Listener.Addr().String()
	t.Cleanup(func() {
		_ = p.server.Config.Close()
		p.server.Close()
	})
	return p
}

// isClosed asks the kernel, since on a busy machine the server learns late that a client has hung up.
func isClosed(connection net.Conn) (closed bool) {
	socket, err := connection.(*net.TCPConn).SyscallConn()
	if err != nil {
		return true
	}
	err = socket.Control(func(fd uintptr) {
		waiting, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		closed = waiting == 0 || errors.Is(err, syscall.ECONNRESET)
	})
	return closed || err != nil
}

func (p *Proxy) count(r *http.Request) {
	p.Requests.Add(1)
	if r.Method != http.MethodGet {
		p.Writes.Add(1)
	}
	local := strings.HasPrefix(r.URL.Path, "/v1/agent/") || r.URL.Path == "/v1/catalog/datacenters"
	if !local && !r.URL.Query().Has("stale") {
		p.ToLeader.Add(1)
	}
}

// Set makes every further request meet the fault, or none if it is nil.
func (p *Proxy) Set(fault Fault) { p.fault.Store(&fault) }

// Break is Set that also ends the requests in flight.
func (p *Proxy) Break(fault Fault) {
	p.Set(fault)
	p.server.CloseClientConnections()
}

// Status refuses with a code.
func Status(code int) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, http.StatusText(code), code)
	}
}

// Only lets the fault meet the requests whose path holds the text.
func Only(text string, fault Fault) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, text) {
			fault(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// Cut closes the connection without an answer.
func Cut(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// Delay adds to each round trip.
func Delay(d time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(d)
		next.ServeHTTP(w, r)
	}
}

// Rewrite changes the agent's real answer: the headers in place, and the body by returning another.
func Rewrite(change func(r *http.Request, header http.Header, body []byte) []byte) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		body := change(r, answer.Header(), answer.Body.Bytes())
		for name, values := range answer.Header() {
			w.Header()[name] = values
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		w.WriteHeader(answer.Code)
		_, _ = w.Write(body)
	}
}

// Truncate ends each answer half way, as if it were whole.
var Truncate = Rewrite(func(_ *http.Request, _ http.Header, body []byte) []byte { return body[:len(body)/2] })

// Index gives each answer that has an index this one.
func Index(index int) Fault {
	return Rewrite(func(_ *http.Request, header http.Header, body []byte) []byte {
		if header.Get("X-Consul-Index") != "" {
			header.Set("X-Consul-Index", fmt.Sprint(index))
		}
		return body
	})
}

// Stale answers with nothing, like a server that has just restarted. Only a consistent read gets past it.
func Stale(w http.ResponseWriter, r *http.Request, next http.Handler) {
	query := r.URL.Query()
	query.Del("index")
	r.URL.RawQuery = query.Encode()
	Rewrite(func(_ *http.Request, header http.Header, body []byte) []byte {
		if query.Has("consistent") || header.Get("X-Consul-Index") == "" || len(body) == 0 {
			return body
		}
		header.Set("X-Consul-Index", "1")
		if body[0] == '[' {
			return []byte("[]")
		}
		return []byte("{}")
	})(w, r, next)
}
