package setup

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"consul-auditor/internal/owner"
	"consul-auditor/internal/store"
)

// OpenSilences opens the state file beside any audit that runs. It makes none: a silence in the wrong file would do nothing.
func (o Options) OpenSilences(ctx context.Context, writes bool) (*store.Store, error) {
	if o.Config.State.Disabled {
		return nil, errors.New("silences live in the state file, and the settings turn that off")
	}
	reader, err := o.OpenHistory(ctx, time.Time{})
	if err != nil || !writes {
		return reader, err
	}
	_ = reader.Close() // Nothing was written.
	// Under a key of its own, it takes no audit's lock.
	s, err := store.Open(ctx, reader.Path(), store.Options{AuditKeys: []string{"silence:" + rand.Text()}})
	if err == nil {
		o.secrets().UseKey(s.Key())
	}
	return s, err
}

// Team tells what belongs to an owner, by the config and by what services have named. It is nil for the empty name.
func (o Options) Team(ctx context.Context, state *store.Store, name string) (*owner.Team, error) {
	records, err := state.Owners(ctx)
	var directory owner.Directory
	directory.Configure(o.owners())
	directory.Recall(records)
	return directory.Team(name), err
}
