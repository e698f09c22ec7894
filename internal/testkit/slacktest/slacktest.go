// Package slacktest is a double of Slack on loopback: an incoming webhook, chat.postMessage and file uploads.
// It enforces Slack's documented limits and rate.
package slacktest

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// The double's credentials and its first channel.
const (
	Token     = "xoxb-double-7f3a9c1e5b2d"
	Channel   = "#alerts"
	ChannelID = "C0DOUBLE1"
	// WebhookSecret is the last part of the webhook's URL.
	WebhookSecret = "d0ubleW3bh00kSecret5f2c"
)

const webhookPath = "/services/T0DOUBLE/B0DOUBLE/" + WebhookSecret

// Fault is a way in which Slack fails.
type Fault struct {
	// Status answers with that status, and with RetryAfter if it is set.
	Status     int
	RetryAfter time.Duration
	// Hang never answers, and takes no message.
	Hang bool
	// Times is the number of requests that fail. Zero is all, until Recover.
	Times int
}

// Server is the double. It is safe for concurrent use.
type Server struct {
	t       testing.TB
	address string

	mu        sync.Mutex
	server    *http.Server
	listener  net.Listener
	fault     *Fault
	noUploads bool
	// channels holds each channel's ID by its name.
	channels  map[string]string
	limits    map[destination]*rate.Limiter
	messages  []Message
	uploads   map[string]*File
	files     []File
	requests  int
	throttled int
}

// destination is what Slack counts a rate for.
type destination struct {
	channel string
	bot     bool
}

// New starts a double that ends with the test. A message that breaks one of Slack's limits fails the test.
func New(t testing.TB) *Server {
	t.Helper()
	s := &Server{
		t: t, address: "127.0.0.1:0", uploads: map[string]*File{},
		channels: map[string]string{Channel: ChannelID}, limits: map[destination]*rate.Limiter{},
	}
	s.Recover()
	t.Cleanup(s.Refuse)
	return s
}

// WebhookURL is the value for AUDITOR_SLACK_WEBHOOK_URL.
func (s *Server) WebhookURL() string { return "http://" + s.address + webhookPath }

// AddChannel makes a further channel, such as "#payments", with the bot in it. It gives the URL of its webhook.
func (s *Server) AddChannel(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels[name] = "C" + strconv.Itoa(len(s.channels))
	return s.WebhookURL() + "/" + strings.TrimPrefix(name, "#")
}

// Headlines gives those of the messages in a channel, oldest first.
func (s *Server) Headlines(channel string) (headlines []string) {
	for _, m := range s.Messages() {
		if m.Channel == channel {
			headlines = append(headlines, strings.TrimPrefix(m.Headline(), "Consul audit: "))
		}
	}
	return headlines
}

// APIURL is the value for the setting slack.api_url.
func (s *Server) APIURL() string { return "http://" + s.address + "/api/" }

// Messages lists the messages that were taken, oldest first.
func (s *Server) Messages() []Message {
	return locked(s, func() []Message { return slices.Clone(s.messages) })
}

// Files lists the uploads that were completed.
func (s *Server) Files() []File { return locked(s, func() []File { return slices.Clone(s.files) }) }

// Requests counts every request.
func (s *Server) Requests() int { return locked(s, func() int { return s.requests }) }

// Throttled counts the messages that were refused for coming too fast.
func (s *Server) Throttled() int { return locked(s, func() int { return s.throttled }) }

func locked[T any](s *Server, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

// Fail makes the next requests fail.
func (s *Server) Fail(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = &fault
}

// ForbidUploads answers as a workspace whose admins block files, until Recover.
func (s *Server) ForbidUploads() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noUploads = true
}

// Refuse closes the port, until Recover.
func (s *Server) Refuse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		_ = s.server.Close()
		_ = s.listener.Close()
		s.server = nil
	}
}

// Recover ends every fault.
func (s *Server) Recover() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault, s.noUploads = nil, false
	if s.server != nil {
		return
	}
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		s.t.Fatalf("Slack double: %v", err)
	}
	if s.listener == nil {
		s.address = listener.Addr().String()
	}
	server := &http.Server{Handler: s.withFaults(s.routes()), ReadHeaderTimeout: 10 * time.Second}
	s.server, s.listener = server, listener
	go func() { _ = server.Serve(listener) }()
}

func (s *Server) withFaults(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch fault := locked(s, s.nextFault); {
		case fault.Hang:
			// The server notices that the client has gone only once the body is read.
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		case fault.Status != 0:
			refuse(w, fault)
		default:
			s.mu.Lock()
			defer s.mu.Unlock()
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Server) nextFault() Fault {
	s.requests++
	if s.fault == nil {
		return Fault{}
	}
	fault := *s.fault
	if s.fault.Times--; s.fault.Times == 0 {
		s.fault = nil
	}
	return fault
}

func refuse(w http.ResponseWriter, fault Fault) {
	if fault.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(fault.RetryAfter.Seconds())))
	}
	http.Error(w, http.StatusText(fault.Status), fault.Status)
}
