package evidence

import (
	"slices"
	"sync"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// Specs are the spec files. They cover a finding if each file that declared its subject was read whole, or has gone.
// While any file is broken, a file that seems gone may be that one.
var Specs = NewSource("specs", func(set *spec.Set, _ *catalog.Snapshot) func(*finding.Finding) string {
	intact := sync.OnceValue(func() map[string]bool {
		files := make(map[string]bool, len(set.Files))
		for _, file := range set.Files {
			files[file] = true
		}
		for _, fault := range set.Errors {
			delete(files, fault.File)
		}
		return files
	})
	return func(f *finding.Finding) string {
		if f.Source.File == "" {
			// No spec declares its subject, so any that was not read might.
			return WhyNotWhole(set)
		}
		for _, file := range filesOf(f) {
			switch {
			case slices.Contains(set.Partial, file):
				return "its spec, " + file + ", leaves resources out"
			case len(set.Errors) > 0 && !intact()[file]:
				return "its spec, " + file + ", could not be read"
			}
		}
		return ""
	}
})

// WhyNotWhole says why the specs may declare more than was read of them, or nothing if they cannot.
func WhyNotWhole(set *spec.Set) string {
	switch {
	case len(set.Errors) > 0:
		return "the spec " + set.Errors[0].File + " could not be read"
	case len(set.Partial) > 0:
		return "the spec " + set.Partial[0] + " leaves resources out"
	}
	return ""
}

func filesOf(f *finding.Finding) []string {
	if RestsOnScheduler(f) {
		return f.SpecFiles
	}
	return append([]string{f.Source.File}, f.SpecFiles...)
}
