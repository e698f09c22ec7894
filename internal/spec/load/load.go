// Package load finds the specs under some paths, and hands each file to the reader of its kind.
package load

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/spec/filekind"
	"consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/spec/terraform"
)

const (
	// Stdin is the path that means standard input.
	Stdin     = "-"
	stdinName = "<stdin>"
	// parsedAtOnce bounds the bytes of the files that are read side by side. A larger file is read alone.
	parsedAtOnce = 512 << 10
)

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
		settings := fmt.Sprint(path.Scope, path.Vars, path.VarFiles, path.Provider)
		if entered[settings] == nil {
			entered[settings] = map[string]bool{}
		}
		set := loadPath(path, entered[settings], stdin)
		place(set, path.Scope)
		for _, vars := range []map[string]string{path.Vars, path.EnvVars} {
			for name, value := range vars {
				if path.IsSensitiveVar(name) && value != "" {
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
	refuseUndefinedSubsets(all)
	foldUncompared(all)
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
	for _, set := range readAll(w.files, path) {
		w.found.Merge(set)
	}
	if len(w.found.Files)+len(w.found.Errors) == 0 && !w.repeats {
		message := "no spec was found in this folder" + firstReason(w.found.Skipped)
		w.found.Errors = append(w.found.Errors, &spec.Error{File: path.Path, Message: message})
	}
	return w.found
}

// readAll reads the files of a folder, and gives a set for each.
func readAll(files []string, folder Path) []*spec.Set {
	patched := kubernetes.Patched(files, folder.Kubernetes)
	sets := make([]*spec.Set, len(files))
	room := semaphore.NewWeighted(parsedAtOnce)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for at, file := range files {
		size := sizeOf(file)
		weight := min(size, parsedAtOnce)
		// Only a context that ends makes this fail.
		_ = room.Acquire(context.Background(), weight)
		group.Go(func() error {
			defer room.Release(weight)
			sets[at] = readFound(&spec.File{Path: file, Root: folder.Path, Patched: patched[file], Options: folder.Options}, size)
			return nil
		})
	}
	_ = group.Wait()
	return sets
}

// sizeOf leaves it to the reader to report a file that cannot be opened.
func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// foldUncompared names all that looks like a spec and is not compared, in one line.
func foldUncompared(set *spec.Set) {
	// Terraform configuration is compared through its state or plan, where there is one.
	if terraform.HasExpectations(set) {
		set.Uncompared = slices.DeleteFunc(set.Uncompared, func(u spec.Uncompared) bool {
			return filekind.Of(u.Source.File) == filekind.Terraform
		})
	}
	if len(set.Uncompared) == 0 {
		return
	}
	const shownReasons = 3
	var files, reasons []string
	for _, u := range set.Uncompared {
		files = append(files, u.Source.File)
		if len(reasons) < shownReasons && !slices.Contains(reasons, u.What) {
			reasons = append(reasons, u.What)
		}
	}
	set.Unchecked = append(set.Unchecked, finding.Unchecked{
		What: "all or part of " + phrase.CountAndName(files, "spec file"),
		Why:  strings.Join(reasons, "; ") + " (auditor validate says more)",
	})
}

// firstReason quotes the first file that came close to being a spec.
func firstReason(skipped []spec.Skipped) string {
	if at := slices.IndexFunc(skipped, func(s spec.Skipped) bool { return s.Why != notASpec }); at >= 0 {
		return " (" + skipped[at].Error() + ")"
	}
	return ""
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
