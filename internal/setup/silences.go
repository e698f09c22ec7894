package setup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"consul-auditor/internal/store"
)

// OpenSilences opens the state file beside any audit that runs. It makes none: a silence in the wrong file would do nothing.
func (o Options) OpenSilences(ctx context.Context, writes bool) (*store.Store, error) {
	if o.Config.State.Disabled {
		return nil, errors.New("silences live in the state file, and the settings turn that off")
	}
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	path, err := o.StatePath(client.Address())
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no state file %s: give the --config or --state of the audit", path)
	}
	if !writes {
		return store.OpenReader(ctx, path, store.Options{})
	}
	// Under a key of its own, it takes no audit's lock.
	s, err := store.Open(ctx, path, store.Options{AuditKeys: []string{"silence:" + rand.Text()}})
	if err == nil {
		o.secrets().UseKey(s.Key())
	}
	return s, err
}
