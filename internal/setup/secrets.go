package setup

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
	"consul-auditor/internal/textfile"
)

// secrets gives the run's keeper, which then knows the keys that the settings name.
func (o Options) secrets() *secret.Keeper {
	keeper := o.Secrets
	if keeper == nil {
		keeper = secret.NewKeeper()
	}
	keeper.Add(secret.Marks{Keys: o.Config.Secrets.Keys})
	return keeper
}

// hideOwnTokens masks the auditor's tokens wherever a server repeats one.
func (o Options) hideOwnTokens() {
	o.secrets().AddOwn(os.Getenv("CONSUL_HTTP_TOKEN"), os.Getenv("NOMAD_TOKEN"))
	for _, path := range []string{o.Config.Consul.TokenFile, os.Getenv("CONSUL_HTTP_TOKEN_FILE")} {
		// A pipe can be read only once, and that is for the client.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if token, err := textfile.ReadCredential(path); err == nil { // The client reports a file that cannot be read.
			o.secrets().AddOwn(token)
		}
	}
}

// MaskerWithoutEngine is for a command that shows the catalog of the Consul at an address, and audits nothing.
// It masks what the settings and the specs mark, and what the state file says that specs have marked before.
func (o Options) MaskerWithoutEngine(ctx context.Context, address string) *secret.Masker {
	o.Secrets = o.secrets()
	o.SpecFiles().Load()
	if err := o.recallSensitiveFields(ctx, address); err != nil && !errors.Is(err, fs.ErrNotExist) {
		o.Log.Warn("fields that only other runs' specs mark as sensitive are not masked", "why", err)
	}
	return o.secrets().Masker()
}

func (o Options) recallSensitiveFields(ctx context.Context, address string) error {
	if o.Config.State.Disabled {
		return nil
	}
	path, err := o.StatePath(address)
	if err != nil {
		return err
	}
	s, err := store.OpenReader(ctx, path, store.Options{})
	if err != nil {
		return err
	}
	defer s.Close()
	fields, err := s.SensitiveFields(ctx)
	o.secrets().UseKey(s.Key())
	o.secrets().Add(secret.Marks{Fields: fields})
	return err
}
