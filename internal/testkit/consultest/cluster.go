package consultest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// relayHost is a second loopback address. The last server advertises it, so that the others reach it through a relay.
const relayHost = "127.0.0.2"

// Cluster is three servers, of which the last can be made to lag.
type Cluster struct {
	Servers []*Agent
	lag     atomic.Int64
}

// StartCluster launches a cluster that lasts as long as the test. Each server gets the further configuration.
func StartCluster(t testing.TB, hcl string) *Cluster {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a second loopback address by default")
	}
	c := &Cluster{}
	for n := range 3 {
		// A follower starts an election once it has heard nothing for raft_multiplier seconds.
		options := Options{Node: fmt.Sprint("server-", n), Servers: 3, HCL: hcl + "\nperformance { raft_multiplier = 2 }"}
		if n > 0 {
			options.Join = c.Servers[0]
		}
		if n == 2 {
			options.HCL += fmt.Sprintf("\nadvertise_addr = %q\nserf_lan = %[1]q\nserf_wan = %[1]q", relayHost)
		}
		c.Servers = append(c.Servers, Start(t, options))
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", relayHost, c.Servers[2].serverPort))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go c.relay(listener, loopback(c.Servers[2].serverPort))
	for _, server := range c.Servers {
		if err := server.WaitReady(); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

// Addrs lists the servers' HTTP addresses.
func (c *Cluster) Addrs() (addrs []string) {
	for _, server := range c.Servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

// Leader waits for a leader, and returns it.
func (c *Cluster) Leader(t testing.TB) *Agent {
	t.Helper()
	at := -1
	err := c.Servers[0].poll(func() error {
		address, err := c.Servers[0].API.Status().Leader()
		_, port, _ := net.SplitHostPort(address)
		at = slices.IndexFunc(c.Servers, func(s *Agent) bool { return fmt.Sprint(s.serverPort) == port })
		if at < 0 {
			return errors.Join(errors.New("there is no leader"), err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return c.Servers[at]
}

// Depose stalls the leader until another is elected, and then lets it run on as a follower.
func (c *Cluster) Depose(t testing.TB) {
	t.Helper()
	old := c.Leader(t)
	other := c.Servers[0]
	if old == other {
		other = c.Servers[1]
	}
	resume, err := old.Stall()
	if err != nil {
		t.Fatal(err)
	}
	defer resume()
	err = other.poll(func() error {
		address, err := other.API.Status().Leader()
		if _, port, _ := net.SplitHostPort(address); port == "" || port == fmt.Sprint(old.serverPort) {
			return errors.Join(errors.New("no other server leads"), err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// FreezeFollower stalls a server that does not lead, until the test ends. It still accepts connections.
func (c *Cluster) FreezeFollower(t testing.TB) {
	t.Helper()
	follower := c.Servers[1]
	if c.Leader(t) == follower {
		follower = c.Servers[2]
	}
	resume, err := follower.Stall()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(resume)
}

// Lag delays what the last server is sent. It stays in touch with the leader, but applies each write that much later.
// To lag, it must not lead.
func (c *Cluster) Lag(t testing.TB, by time.Duration) {
	t.Helper()
	for by > 0 && c.Leader(t) == c.Servers[2] {
		c.Depose(t)
	}
	c.lag.Store(int64(by))
}

func (c *Cluster) relay(listener net.Listener, target string) {
	for {
		from, err := listener.Accept()
		if err != nil {
			return
		}
		to, err := net.Dial("tcp", target)
		if err != nil {
			_ = from.Close()
			continue
		}
		go c.copyLate(to, from)
		go func() {
			_, _ = io.Copy(from, to)
			_ = from.Close()
		}()
	}
}

// copyLate passes each chunk on once the lag has passed since it came.
func (c *Cluster) copyLate(to io.WriteCloser, from io.Reader) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 4096)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			chunks <- chunk{slices.Clone(buffer[:n]), time.Now().Add(time.Duration(c.lag.Load()))}
			if err != nil {
				return
			}
		}
	}()
	defer to.Close()
	for next := range chunks {
		time.Sleep(time.Until(next.due))
		_, _ = to.Write(next.data) // If this fails, the other direction closes the source.
	}
}
