// Package load finds the specs under some paths, and hands each file to the reader of its kind.
package load

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/spec/terraform"
	"consul-auditor/internal/textfile"
)

const (
	// Stdin is the path that means standard input.
	Stdin     = "-"
	stdinName = "<stdin>"
	notASpec  = "not a spec"
	allKinds  = "a spec file, Nomad job, Terraform state or plan, Consul definition or consul-k8s resource"
)

// readers are tried in this order.
var readers = []spec.Reader{native.Read, jobspec.Read, terraform.Read, kubernetes.Read, consulfile.Read}

// Path is a file, a folder or Stdin, with its settings.
type Path struct {
	Path string
	// Scope fills what the specs under the path leave open.
	Scope   catalog.Scope
	Exclude []string
	spec.Options
}

// Load reads every spec that it can. Faults are in the set, so that one bad file does not stop the others.
func Load(paths []Path, stdin func() ([]byte, error)) *spec.Set {
	all := &spec.Set{}
	// One file may be loaded several times with different settings, as for several datacenters.
	entered := map[string]map[string]bool{}
	for _, path := range paths {
		settings := fmt.Sprint(path.Scope, path.Vars, path.VarFiles)
		if entered[settings] == nil {
			entered[settings] = map[string]bool{}
		}
		set := loadPath(path, entered[settings], stdin)
		place(set, path.Scope)
		for _, vars := range []map[string]string{path.Vars, path.EnvVars} {
			for name, value := range vars {
				if secret.IsCredentialKey(name) && value != "" {
					set.Secrets = append(set.Secrets, value)
				}
			}
		}
		all.Merge(set)
	}
	// A broken variable file is the fault of every job that reads it, and is told once.
	told := map[spec.Error]bool{}
	all.Errors = slices.DeleteFunc(all.Errors, func(e *spec.Error) bool {
		again := told[*e]
		told[*e] = true
		return again
	})
	all.Services = consulfile.Override(all.Services)
	return all
}

func loadPath(path Path, entered map[string]bool, stdin func() ([]byte, error)) *spec.Set {
	if path.Path == Stdin {
		if entered[Stdin] {
			return &spec.Set{}
		}
		entered[Stdin] = true
		text, err := stdin()
		return read(&spec.File{Path: stdinName, Root: ".", Text: text, Named: true, Options: path.Options}, err)
	}
	info, err := os.Stat(path.Path)
	if err != nil {
		return &spec.Set{Errors: []*spec.Error{spec.FileError(path.Path, err)}}
	}
	resolved := realPath(path.Path)
	if entered[resolved] {
		return &spec.Set{}
	}
	entered[resolved] = true
	if !info.IsDir() {
		return readFile(&spec.File{Path: path.Path, Root: filepath.Dir(path.Path), Named: true, Options: path.Options})
	}
	w := walker{root: path.Path, exclude: path.Exclude, entered: entered, found: &spec.Set{}}
	w.walk(path.Path, resolved)
	sets := make([]*spec.Set, len(w.files))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for at, file := range w.files {
		group.Go(func() error {
			sets[at] = readFile(&spec.File{Path: file, Root: path.Path, Options: path.Options})
			return nil
		})
	}
	_ = group.Wait()
	for _, set := range sets {
		w.found.Merge(set)
	}
	if len(w.found.Files)+len(w.found.Errors) == 0 && !w.repeats {
		w.found.Errors = append(w.found.Errors, &spec.Error{File: path.Path, Message: "no spec was found in this folder" + firstReason(w.found.Skipped)})
	}
	return w.found
}

// firstReason quotes the first file that came close to being a spec.
func firstReason(skipped []spec.Skipped) string {
	if at := slices.IndexFunc(skipped, func(s spec.Skipped) bool { return s.Why != notASpec }); at >= 0 {
		return " (" + skipped[at].Error() + ")"
	}
	return ""
}

func readFile(f *spec.File) *spec.Set {
	var err error
	f.Text, err = textfile.ReadFile(f.Path)
	usual := []string{".json", ".tfstate", ".yaml", ".yml", ".hcl", ".nomad"}
	if errors.Is(err, textfile.ErrTooLarge) && !f.Named && !slices.Contains(usual, strings.ToLower(filepath.Ext(f.Path))) {
		return &spec.Set{Skipped: []spec.Skipped{{File: f.Path, Why: notASpec}}}
	}
	return read(f, err)
}

func read(f *spec.File, err error) *spec.Set {
	var set *spec.Set
	if err == nil {
		set, err = parse(f)
	}
	if err == nil {
		set.Files = append(set.Files, f.Path)
		return set
	}
	fault, located := errors.AsType[*spec.Error](err)
	skipped, passedOver := errors.AsType[*spec.Skipped](err)
	switch {
	case passedOver && !f.Named:
		return &spec.Set{Skipped: []spec.Skipped{*skipped}}
	case passedOver:
		fault = f.Errorf(1, "%s", skipped.Why)
	case !located:
		fault = spec.FileError(f.Path, err)
	}
	return &spec.Set{Errors: []*spec.Error{fault}}
}

func parse(f *spec.File) (*spec.Set, error) {
	badLine := textfile.NotUTF8(f.Text)
	binary := badLine > 0 && bytes.IndexByte(f.Text, 0) >= 0
	if badLine > 0 {
		f.Text = bytes.ToValidUTF8(f.Text, []byte("?"))
	}
	var set *spec.Set
	err := spec.ErrOtherKind
	for at := 0; !binary && at < len(readers) && errors.Is(err, spec.ErrOtherKind); at++ {
		set, err = readers[at](f)
	}
	_, passedOver := errors.AsType[*spec.Skipped](err)
	unknown := errors.Is(err, spec.ErrOtherKind)
	switch {
	case unknown && !f.Named:
		return nil, &spec.Skipped{File: f.Path, Why: notASpec}
	case badLine > 0 && !passedOver:
		return nil, f.Errorf(badLine, textfile.WhyNotUTF8)
	case !unknown:
		return set, err
	case len(bytes.TrimSpace(f.Text)) == 0:
		return nil, f.Errorf(1, "is empty")
	}
	if set, err = native.ReadAnyway(f); errors.Is(err, spec.ErrOtherKind) {
		return nil, f.Errorf(1, "is not %s", allKinds)
	}
	return set, err
}

func place(set *spec.Set, scope catalog.Scope) {
	fill := func(s *catalog.Scope) {
		s.Datacenter, s.Partition = cmp.Or(s.Datacenter, scope.Datacenter), cmp.Or(s.Partition, scope.Partition)
	}
	for _, service := range set.Services {
		fill(&service.Scope)
		service.Scope.Namespace = cmp.Or(service.Scope.Namespace, scope.Namespace)
	}
	for _, entry := range set.Entries {
		fill(&entry.Scope)
		// Global kinds live in the default namespace only.
		if !configentry.KindNamed(entry.Kind).Global {
			entry.Namespace = cmp.Or(entry.Namespace, scope.Namespace)
		}
	}
	for _, node := range set.Nodes {
		fill(&node.Scope)
	}
}
