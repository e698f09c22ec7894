package pipeline

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/load"
)

func (o Options) client() (*scan.Client, error) {
	c := o.Config.Consul
	settings := scan.Config{
		Address: c.HTTPAddr, TokenFile: c.TokenFile, CAFile: c.CAFile, CAPath: c.CAPath,
		ClientCert: c.ClientCert, ClientKey: c.ClientKey, TLSServerName: c.TLSServerName, OnRequest: o.onRequest,
	}
	if o.Progress != nil {
		settings.OnProgress = func(done, total int) {
			if done%50 == 0 {
				o.Progress(fmt.Sprintf("reading the catalog: %d of %d nodes", done, total))
			}
		}
	}
	return scan.New(settings)
}

func (o Options) scope() scan.Scope {
	return scan.Scope{Datacenters: o.Config.Datacenters, Partitions: o.Config.Partitions, Namespaces: o.Config.Namespaces}
}

// LoadSpecs reads every spec path of the settings. What it says of files is masked.
func (o Options) LoadSpecs() *spec.Set {
	c := &o.Config
	fromEnvironment := map[string]string{}
	for _, pair := range os.Environ() {
		if pair, ok := strings.CutPrefix(pair, "NOMAD_VAR_"); ok {
			name, value, _ := strings.Cut(pair, "=")
			fromEnvironment[name] = value
		}
	}
	var paths []load.Path
	for _, s := range c.Specs {
		vars := map[string]string{}
		for _, layer := range []map[string]string{c.Vars, s.Vars, c.FlagVars} {
			maps.Copy(vars, layer)
		}
		paths = append(paths, load.Path{
			Path: s.Path, Exclude: s.Exclude,
			Scope:   catalog.Scope{Datacenter: s.Datacenter, Partition: s.Partition, Namespace: s.Namespace},
			Options: spec.Options{Vars: vars, VarFiles: slices.Concat(c.VarFiles, s.VarFiles), EnvVars: fromEnvironment, Kubernetes: c.Kubernetes},
		})
	}
	set := load.Load(paths, o.Stdin)
	masker := secret.New(secret.NewKey(), set.Secrets, nil)
	for _, err := range set.Errors {
		err.Message = masker.Text(err.Message)
	}
	for at := range set.Skipped {
		set.Skipped[at].Why = masker.Text(set.Skipped[at].Why)
	}
	return set
}
