package setup

import (
	"maps"
	"os"
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/load"
)

// SpecFiles are the spec paths of the settings, each with its variables.
type SpecFiles struct {
	paths   []load.Path
	stdin   func() ([]byte, error)
	secrets *secret.Keeper
}

// SpecFiles opens no file.
func (o Options) SpecFiles() *SpecFiles {
	c := &o.Config
	fromEnvironment := map[string]string{}
	for _, pair := range os.Environ() {
		if pair, ok := strings.CutPrefix(pair, "NOMAD_VAR_"); ok {
			name, value, _ := strings.Cut(pair, "=")
			fromEnvironment[name] = value
		}
	}
	files := &SpecFiles{stdin: o.Stdin, secrets: o.secrets()}
	for _, s := range c.Specs {
		vars := map[string]string{}
		for _, layer := range []map[string]string{c.Vars, s.Vars, c.FlagVars} {
			maps.Copy(vars, layer)
		}
		files.paths = append(files.paths, load.Path{
			Path: s.Path, Exclude: s.Exclude,
			Scope: catalog.Scope{Datacenter: s.Datacenter, Partition: s.Partition, Namespace: s.Namespace},
			Options: spec.Options{
				Vars: vars, VarFiles: slices.Concat(c.VarFiles, s.VarFiles), EnvVars: fromEnvironment,
				Kubernetes:    c.Kubernetes.KubernetesNamespaces,
				Provider:      s.Provider,
				SensitiveVars: c.Secrets.NomadVariables,
			},
		})
	}
	return files
}

// Fingerprint changes when a file does.
func (f *SpecFiles) Fingerprint() uint64 { return load.Fingerprint(f.paths) }

// Load reads every path. What the files mark as sensitive is masked from then on, and so is what it says of them.
func (f *SpecFiles) Load() *spec.Set {
	set := load.Load(f.paths, f.stdin)
	f.secrets.Add(secret.Marks{Values: set.Secrets, Fields: set.SecretFields})
	masker := f.secrets.Masker()
	set.Unchecked = masker.Unchecked(set.Unchecked)
	for _, err := range set.Errors {
		err.Message = masker.Text(err.Message)
	}
	for at := range set.Skipped {
		set.Skipped[at].Why = masker.Text(set.Skipped[at].Why)
	}
	for at := range set.Uncompared {
		set.Uncompared[at].What = masker.Text(set.Uncompared[at].What)
	}
	return set
}
