package load

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/filekind"
)

const whyCopy = "a backup or a sample, by its name; name it outright to audit it"

// walker lists the files under one path, in order.
type walker struct {
	root    string
	exclude []string
	// entered holds real paths, so that links neither loop nor give one file twice.
	entered map[string]bool
	// repeats is true if some file was left out because another path had it.
	repeats bool
	files   []string
	found   *spec.Set
}

func (w *walker) walk(dir, resolved string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		w.found.Errors = append(w.found.Errors, spec.FileError(dir, err))
	}
	for _, entry := range entries {
		path, target, mode := filepath.Join(dir, entry.Name()), filepath.Join(resolved, entry.Name()), entry.Type()
		if w.excluded(path) {
			w.found.Skipped = append(w.found.Skipped, spec.Skipped{File: path, Why: "excluded by the config", Deliberate: true})
			continue
		}
		if mode&fs.ModeSymlink != 0 {
			info, err := os.Stat(path)
			if err != nil {
				w.skip(path, "a link that leads nowhere")
				continue
			}
			target, mode = realPath(path), info.Mode()
		}
		kind := filekind.Of(path)
		switch {
		case mode.IsDir() && !filekind.IsEntered(entry.Name()):
		case w.entered[target]:
			w.repeats = w.repeats || entry.Type()&fs.ModeSymlink == 0
		case mode.IsDir():
			w.entered[target] = true
			w.walk(path, target)
		case kind == filekind.Copy:
			w.found.Skipped = append(w.found.Skipped, spec.Skipped{File: path, Why: whyCopy, Deliberate: true})
		case !mode.IsRegular() || kind == filekind.Other:
			w.skip(path, notASpec)
		default:
			w.entered[target] = true
			w.files = append(w.files, path)
		}
	}
}

func (w *walker) skip(path, why string) {
	w.found.Skipped = append(w.found.Skipped, spec.Skipped{File: path, Why: why})
}

// excluded matches a glob against the path below the root or, as .gitignore does, against the last name.
func (w *walker) excluded(path string) bool {
	return slices.ContainsFunc(w.exclude, func(glob string) bool {
		below, _ := filepath.Rel(w.root, path)
		glob = strings.TrimSuffix(strings.TrimPrefix(glob, "./"), "/")
		return doublestar.MatchUnvalidated(glob, filepath.ToSlash(below)) || doublestar.MatchUnvalidated(glob, filepath.Base(path))
	})
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	absolute, _ := filepath.Abs(path)
	return absolute
}
