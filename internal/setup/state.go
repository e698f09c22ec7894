package setup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"consul-auditor/internal/config"
	"consul-auditor/internal/store"
)

// StatePath names the state file for the Consul at an address.
func (o Options) StatePath(address string) (string, error) {
	if o.Config.State.File != "" {
		return o.Config.State.File, nil
	}
	return store.DefaultPath(address)
}

// openStore gives no store for a dry run that finds no file.
func (o Options) openStore(ctx context.Context, address string) (*store.Store, error) {
	path, err := o.StatePath(address)
	if err != nil {
		return nil, err
	}
	options := o.storeOptions(address)
	if o.DryRun == nil {
		return store.Open(ctx, path, options)
	}
	// It makes no file, and takes no lock that would keep a real run out.
	s, err := store.OpenReader(ctx, path, options)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return s, err
}

func (o Options) storeOptions(address string) store.Options {
	c := &o.Config
	keys := auditKeys(c)
	options := store.Options{
		AuditKeys: keys, Settings: fmt.Sprint(keys[len(keys)-1], c.FlagVars), Address: address,
		Retention: c.State.Retention, MaxBytes: int64(c.State.MaxSizeMB) << 20,
	}
	for _, s := range c.Specs {
		options.SpecPaths = append(options.SpecPaths, absolute(s.Path))
	}
	return options
}

// auditKeys identifies an audit by its name, or else its config file, or else its spec paths and scope.
// The keys that it would have without those follow, as it may have been run so before.
func auditKeys(c *config.Config) []string {
	var keys []string
	if c.Name != "" {
		keys = append(keys, "name:"+c.Name)
	}
	if c.Path != "" {
		keys = append(keys, "config:"+absolute(c.Path))
	}
	var specs []string
	for _, s := range c.Specs {
		specs = append(specs, absolute(s.Path))
	}
	if c.Kubernetes.Live {
		specs = append(specs, "--kubernetes")
	}
	sorted := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	for _, configPath := range slices.Compact([]string{absolute(c.Path), ""}) {
		// State files hold this digest, so its input must not change.
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q %q",
			configPath, sorted(specs), c.Nomad, sorted(c.Datacenters), sorted(c.Partitions), sorted(c.Namespaces)))
		keys = append(keys, hex.EncodeToString(sum[:8]))
	}
	return keys
}

func absolute(path string) string {
	full, err := filepath.Abs(path)
	if err != nil || path == "" || path == "-" {
		return path
	}
	return full
}
