package enginetest

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/config"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

// Audit is an audit of a cluster, with a state file, a folder of specs and a receiver.
// Its fields may be changed between runs.
type Audit struct {
	Cluster *Cluster
	// Nomad and Kubernetes are nil unless the audit reads them.
	Nomad, Kubernetes *Scheduler
	// Sources and Rules are further ones.
	Sources []engine.Source
	Rules   []*audit.Rule
	// Datacenter is the one that is read, or "" for all.
	Datacenter  string
	Name, Token string
	StateFile   string
	SpecDir     string
	Receiver    *Receiver
	Hold        time.Duration
	// SecretKeys are those that the config names as credentials.
	SecretKeys []string
	// Settings lack what the fields above give.
	Settings engine.Settings
	// ClockAhead is added to the wall clock. It may be changed during a run.
	ClockAhead atomic.Int64

	t testing.TB
}

// mostRereads, in a minute without a change, is more than any waits that end in it call for.
const mostRereads = 20

// Run runs a test of an audit of a new cluster, on a fake clock. It also fails if the audit keeps asking Consul the same thing.
func Run(t *testing.T, test func(*testing.T, *Audit)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // Grace periods run out.
		cluster := NewCluster()
		test(t, NewAudit(t, cluster))
		cluster.mu.Lock()
		defer cluster.mu.Unlock()
		for _, count := range cluster.rereads {
			if count > mostRereads {
				t.Fatalf("%d second reads in one minute, of a catalog that did not change", count)
			}
		}
	})
}

// NewAudit has no specs yet, and a hold of a minute.
func NewAudit(t testing.TB, cluster *Cluster) *Audit {
	return &Audit{
		t: t, Cluster: cluster, Name: "test", StateFile: filepath.Join(t.TempDir(), "state.db"), Receiver: &Receiver{}, Hold: time.Minute,
	}
}

// WriteSpec saves a file in the folder of specs.
func (a *Audit) WriteSpec(name, text string) {
	if a.SpecDir == "" {
		a.SpecDir = a.t.TempDir()
	}
	path := filepath.Join(a.SpecDir, name)
	testenv.Must(a.t, os.WriteFile(path, []byte(text), 0o600))
	// By the real clock, two writes of a test can be too close to tell apart.
	testenv.Must(a.t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Duration(writes.Add(1)))))
}

var writes atomic.Int64

// DeleteSpec removes a file from the folder of specs.
func (a *Audit) DeleteSpec(name string) { testenv.Must(a.t, os.Remove(filepath.Join(a.SpecDir, name))) }

// Engine prepares a process of the audit.
func (a *Audit) Engine() *engine.Engine {
	now := func() time.Time { return time.Now().Add(time.Duration(a.ClockAhead.Load())) }
	c := engine.Config{
		Settings: a.Settings, Rules: slices.Concat(a.Rules, rules.All), AllDatacenters: a.Datacenter == "", Sources: slices.Clone(a.Sources),
		Catalog: &view{Cluster: a.Cluster, only: a.Datacenter, now: now, verified: map[catalog.ServiceKey]bool{}, changed: make(chan struct{}, 1)},
		Now:     now, Token: func() string { return a.Token },
		OpenStore: func(ctx context.Context) (*store.Store, error) {
			return store.Open(ctx, a.StateFile, store.Options{AuditKeys: []string{a.Name}, Address: a.Cluster.server})
		},
	}
	c.Secrets = secret.NewKeeper()
	c.Secrets.Add(secret.Marks{Keys: a.SecretKeys})
	c.RecheckFrom = finding.Warning
	c.Hold = a.Hold
	if a.Receiver != nil {
		c.Notify.Integrations = append([]notify.Integration{{Name: "test", Key: "test", Receiver: a.Receiver}}, c.Notify.Integrations...)
	}
	if a.SpecDir != "" {
		c.SpecFiles = setup.Options{Config: config.Config{Specs: []config.SpecPath{{Path: a.SpecDir}}}}.SpecFiles()
	}
	if a.Nomad != nil {
		c.Sources = append(c.Sources, engine.Scheduler(evidence.Nomad, setup.NomadPeriod, a.Nomad.Load, nil))
	}
	if a.Kubernetes != nil {
		c.Sources = append(c.Sources, engine.Scheduler(evidence.Kubernetes, setup.KubernetesPeriod, a.Kubernetes.Load, nil))
	}
	return engine.New(c)
}

// Scanned is what a scan gave.
type Scanned struct {
	*finding.Result
	// HasNews is true if --quiet would print the report.
	HasNews bool
	Err     error
}

// Scan runs the audit once, with a watch unless that is 0.
func (a *Audit) Scan(watch time.Duration) Scanned {
	e := a.Engine()
	defer e.Close()
	var s Scanned
	s.Result, s.Err = e.Scan(context.Background(), engine.Scan{Watch: watch, Publish: func(r *finding.Result) error {
		s.HasNews = e.HasNews(r, finding.Warning)
		return nil
	}})
	return s
}

// Server is an engine that follows the cluster, as that of serve does.
type Server struct {
	// Stop must be called before the test ends.
	Stop   func()
	latest atomic.Pointer[engine.Step]
}

// Serve starts a server.
func (a *Audit) Serve() *Server {
	e := a.Engine()
	testenv.Must(a.t, e.Open(context.Background()))
	s := &Server{}
	s.Stop = wait.Background(context.Background(), func(ctx context.Context) {
		defer e.Close()
		defer wait.Background(ctx, func(ctx context.Context) { e.Deliver(ctx, func(notify.Kind, error) {}) })()
		e.Read(ctx)
		s.latest.Store(e.Step(ctx))
		e.Follow(ctx, nil, s.latest.Store)
	})
	synctest.Wait()
	return s
}

// After lets some time pass, and gives the latest step, or nil if there has been none.
func (s *Server) After(d time.Duration) *engine.Step {
	time.Sleep(d)
	synctest.Wait()
	return s.latest.Load()
}

// Brief puts each finding that is worse than info as "RULE SUBJECT", with " (unchecked)" where that is so.
func Brief(findings []finding.Finding) []string {
	var lines []string
	for _, f := range findings {
		line := strings.TrimSpace(f.Rule + " " + f.Service + f.Node)
		if f.Status == finding.StatusUnchecked {
			line += " (unchecked)"
		}
		if f.Severity > finding.Info {
			lines = append(lines, line)
		}
	}
	return lines
}
