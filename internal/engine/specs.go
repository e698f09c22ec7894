package engine

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"consul-auditor/internal/spec"
)

// loadWhenChanged gives a function that loads the files at its first call, and after that only if they have changed.
func loadWhenChanged(files SpecFiles) func(context.Context) (*spec.Set, error) {
	var set *spec.Set
	var loaded uint64
	return func(context.Context) (*spec.Set, error) {
		// The fingerprint comes first, so that an edit during the load is seen by the next call.
		fingerprint := files.Fingerprint()
		if set == nil || fingerprint != loaded {
			set = files.Load()
			loaded = fingerprint
		}
		return set, nil
	}
}

// declaredFiles remembers the files that have declared something. In a folder, one that is emptied or damaged
// looks like any other file that is no spec, and would pass for deleted.
type declaredFiles struct {
	// paths are absolute and sorted.
	paths []string
	// checked is the result for loaded.
	loaded, checked *spec.Set
}

// check gives the set with an error for each file that declared something, and is now passed over.
func (d *declaredFiles) check(loaded *spec.Set) *spec.Set {
	if loaded == nil {
		return nil
	}
	if loaded == d.loaded {
		return d.checked
	}
	workDir, _ := filepath.Abs(".") // Without one, relative paths stay as they are.
	absolute := func(file string) string {
		if filepath.IsAbs(file) {
			return filepath.Clean(file)
		}
		return filepath.Join(workDir, file)
	}
	earlier := map[string]bool{}
	for _, path := range d.paths {
		earlier[absolute(path)] = true
	}

	checked := *loaded
	checked.Errors = slices.Clone(loaded.Errors)
	checked.Skipped = nil
	for _, skipped := range loaded.Skipped {
		if skipped.Deliberate || !earlier[absolute(skipped.File)] {
			checked.Skipped = append(checked.Skipped, skipped)
			continue
		}
		checked.Errors = append(checked.Errors, &spec.Error{
			File:    skipped.File,
			Message: "it was a spec, and now is not (" + skipped.Why + "); repair it, or delete or exclude it",
		})
	}

	declaring := map[string]bool{}
	if len(checked.Errors) > 0 {
		declaring = earlier
	}
	for file := range declaringFiles(loaded) {
		declaring[absolute(file)] = true
	}
	*d = declaredFiles{paths: slices.Sorted(maps.Keys(declaring)), loaded: loaded, checked: &checked}
	return d.checked
}

func declaringFiles(set *spec.Set) map[string]bool {
	files := map[string]bool{}
	for _, service := range set.Services {
		files[service.Source.File] = true
	}
	for _, entry := range set.Entries {
		files[entry.Source.File] = true
	}
	for _, node := range set.Nodes {
		files[node.Source.File] = true
	}
	return files
}
