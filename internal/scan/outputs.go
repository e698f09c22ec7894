package scan

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// A check is noisy with noisyWrites in sampleTime. By default an agent writes a new output only every few minutes.
	noisyWrites = 3
	sampleTime  = 40 * time.Second
	// sampledNodes are read once in each samplePause.
	sampledNodes = 3
	samplePause  = 2 * time.Second
	// The rest after a sample is restPerCost times what the list of all checks cost Consul, and at least minSampleRest.
	restPerCost   = 2000
	minSampleRest = 2 * time.Minute
)

// OutputSampler finds checks that keep being written while their status stays the same. It never decodes an output.
type OutputSampler struct {
	view *View
	mu   sync.Mutex
	// noisy has an entry for each site that has been sampled.
	noisy map[catalog.Scope][]catalog.NoisyCheck
	sites int
}

// NewOutputSampler makes no request.
func (v *View) NewOutputSampler() *OutputSampler {
	return &OutputSampler{view: v, noisy: map[catalog.Scope][]catalog.NoisyCheck{}}
}

// CheckWrites gives what the latest samples found, and whether every site has had one.
func (s *OutputSampler) CheckWrites() catalog.CheckWrites {
	s.mu.Lock()
	defer s.mu.Unlock()
	var noisy []catalog.NoisyCheck
	for _, scope := range slices.SortedFunc(maps.Keys(s.noisy), catalog.Scope.Compare) {
		noisy = append(noisy, s.noisy[scope]...)
	}
	return catalog.CheckWrites{Noisy: noisy, Sampled: s.sites > 0 && len(s.noisy) >= s.sites}
}

// Run samples until ctx ends. The view must be followed meanwhile.
func (s *OutputSampler) Run(ctx context.Context) {
	s.view.mu.Lock()
	sites := slices.DeleteFunc(slices.Clone(s.view.sites), func(z *site) bool { return !z.everRead })
	s.view.mu.Unlock()
	s.mu.Lock()
	s.sites = len(sites)
	s.mu.Unlock()
	var samples sync.WaitGroup
	for _, z := range sites {
		samples.Go(func() {
			for ctx.Err() == nil {
				_ = wait.Sleep(ctx, s.sample(ctx, z))
			}
		})
	}
	samples.Wait()
}

// sample leaves the last result standing if it fails. It gives the time to rest.
func (s *OutputSampler) sample(ctx context.Context, z *site) (rest time.Duration) {
	var nodes []string
	s.mu.Lock()
	for _, c := range s.noisy[z.scope] {
		nodes = append(nodes, c.Node)
	}
	s.mu.Unlock()
	if after, suspect := s.awaitSilentWrites(ctx, z); suspect {
		var latest []checkWrite
		bytes, err := z.eachCheckWrite(ctx, "health/state/any", func(w checkWrite) {
			if w.index > after {
				latest = append(latest, w)
			}
		})
		rest = max(minSampleRest, restPerCost*costOf(1, bytes))
		if err != nil {
			return rest
		}
		slices.SortFunc(latest, func(a, b checkWrite) int { return cmp.Compare(b.index, a.index) })
		for _, w := range latest {
			nodes = append(nodes, w.Node)
		}
	}
	s.follow(ctx, z, firstDistinct(nodes, sampledNodes))
	return rest
}

func firstDistinct(names []string, limit int) (kept []string) {
	for _, name := range names {
		if len(kept) < limit && !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

// awaitSilentWrites costs no request. It reports whether checks keep being written, after an index, with no change in the view.
func (s *OutputSampler) awaitSilentWrites(ctx context.Context, z *site) (after uint64, suspect bool) {
	look := func() (index uint64, changes int) {
		s.view.mu.Lock()
		defer s.view.mu.Unlock()
		return z.checksIndex, s.view.recorded
	}
	index, changes := look()
	after = index
	silent := 0
	for end := time.Now().Add(sampleTime); silent < noisyWrites && time.Now().Before(end) && wait.Sleep(ctx, checksPeriod) == nil; {
		nextIndex, nextChanges := look()
		if nextIndex != index && nextChanges == changes {
			silent++
		}
		index, changes = nextIndex, nextChanges
	}
	return after, silent == noisyWrites
}

// follow counts the writes to the checks on some nodes. A noisy one is published at once.
func (s *OutputSampler) follow(ctx context.Context, z *site, nodes []string) {
	type checkKey struct{ node, namespace, id string }
	seen := map[checkKey]checkWrite{}
	began := time.Now()
	count := func(w checkWrite) {
		key := checkKey{w.Node, w.Service.Namespace, w.id}
		if last := seen[key]; last.status == w.status {
			w.Writes = last.Writes
			w.Within = time.Since(began)
			if w.index > last.index {
				w.Writes++
			}
			w.index = max(w.index, last.index)
		}
		seen[key] = w
	}
	for ctx.Err() == nil {
		for _, node := range nodes {
			if _, err := z.eachCheckWrite(ctx, "health/node/"+transport.Escape(node), count); err != nil {
				return
			}
		}
		var noisy []catalog.NoisyCheck
		for _, w := range seen {
			if w.Writes >= noisyWrites {
				noisy = append(noisy, w.NoisyCheck)
			}
		}
		isOver := len(nodes) == 0 || time.Since(began) >= sampleTime
		s.publish(z, noisy, isOver)
		if isOver {
			return
		}
		_ = wait.Sleep(ctx, samplePause)
	}
}

// publish takes back an earlier result only at the end of a sample.
func (s *OutputSampler) publish(z *site, noisy []catalog.NoisyCheck, isOver bool) {
	slices.SortFunc(noisy, func(a, b catalog.NoisyCheck) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.Name, b.Name))
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if isOver || len(noisy) > len(s.noisy[z.scope]) {
		s.noisy[z.scope] = noisy
	}
}

// checkWrite is a check as of its last write.
type checkWrite struct {
	catalog.NoisyCheck
	id, status string
	index      uint64
}

func (z *site) eachCheckWrite(ctx context.Context, path string, visit func(checkWrite)) (bytes int, err error) {
	for _, r := range (checksQuery{path: path}).requests(z) {
		a, err := z.client.Get(ctx, r, func(body io.Reader) error {
			return transport.DecodeArray(jx.Decode(body, 64<<10), func(d *jx.Decoder) error {
				w, err := z.decodeCheckWrite(d)
				visit(w)
				return err
			})
		})
		if err != nil {
			return bytes, err
		}
		bytes += a.Bytes
	}
	return bytes, nil
}

func (z *site) decodeCheckWrite(d *jx.Decoder) (w checkWrite, err error) {
	w.Service = z.key(catalog.Default, "")
	err = d.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Node":
			w.Node, err = d.Str()
		case "CheckID":
			w.id, err = d.Str()
		case "Name":
			w.Name, err = d.Str()
		case "Status":
			w.status, err = d.Str()
		case "ServiceID":
			w.InstanceID, err = d.Str()
		case "ServiceName":
			w.Service.Name, err = d.Str()
		case "Namespace":
			w.Service.Namespace, err = d.Str()
		case "ModifyIndex":
			w.index, err = d.UInt64()
		default:
			err = d.Skip()
		}
		return err
	})
	return w, err
}
