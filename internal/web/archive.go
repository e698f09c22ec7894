package web

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
)

const (
	// keptInMemory bounds an archive that has no folder.
	keptInMemory = 4
	nameTime     = "20060102T150405Z"
)

var extensions = []string{".json", ".html"}

// Archive keeps past reports, as HTML and JSON. It is safe for concurrent use.
type Archive struct {
	// Version is the auditor's own, for the reports' footer. Set it before the first Save.
	Version string

	keep  int
	shelf shelf
	// saving lets one Save at a time decide what to remove.
	saving sync.Mutex
}

// shelf is where an archive's files are.
type shelf interface {
	put(file string, r *finding.Result, o report.Options) error
	get(file string) ([]byte, error)
	remove(file string) error
	files() ([]string, error)
}

// NewArchive keeps the newest keep reports in the folder, or a few in memory if dir is "".
// With keep 0 it saves none. It touches no file in the folder but its own.
func NewArchive(dir string, keep int) *Archive {
	if dir == "" {
		return &Archive{keep: min(keep, keptInMemory), shelf: &memory{content: map[string][]byte{}}}
	}
	return &Archive{keep: keep, shelf: folder(dir)}
}

// Save adds a report and removes those that are one too many.
func (a *Archive) Save(r *finding.Result) error {
	if a.keep <= 0 {
		return nil
	}
	a.saving.Lock()
	defer a.saving.Unlock()
	name := nameOf(r)
	for _, extension := range extensions {
		if err := a.shelf.put(name+extension, r, report.Options{Version: a.Version}); err != nil {
			return errors.Join(err, a.discard(name))
		}
	}
	reports, err := a.list()
	// The one just saved stays even if the clock has stepped back and it looks the oldest.
	others := slices.DeleteFunc(reports, func(p report.Past) bool { return p.Name == name })
	for _, old := range others[min(len(others), a.keep-1):] {
		err = errors.Join(err, a.discard(old.Name))
	}
	if err != nil {
		return fmt.Errorf("remove old reports: %w", err)
	}
	return nil
}

func (a *Archive) discard(name string) error {
	for _, extension := range extensions {
		if err := a.shelf.remove(name + extension); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// list gives the reports, newest first.
func (a *Archive) list() ([]report.Past, error) {
	files, err := a.shelf.files()
	slices.Sort(files)
	var reports []report.Past
	for _, file := range slices.Backward(files) {
		if p, ours := parseFile(file); ours {
			reports = append(reports, p)
		}
	}
	return slices.Compact(reports), err
}

// copy writes a file as it was saved or, if it is to be shown as a page, with a notice that it is past.
func (a *Archive) copy(w io.Writer, file string, asPage bool) error {
	past, ours := parseFile(file)
	if !ours {
		return fs.ErrNotExist
	}
	content, err := a.shelf.get(file)
	if err != nil {
		return err
	}
	if asPage {
		return report.WritePast(w, content, past)
	}
	_, err = w.Write(content)
	return err
}

// nameOf puts the verdict in the name, as in audit-20270102T100000Z-2e-3w-0i, so that listing opens no file.
func nameOf(r *finding.Result) string {
	return formatName(report.Past{
		Time: r.Time, Complete: r.Complete,
		Errors: r.Count(finding.Error), Warnings: r.Count(finding.Warning), Infos: r.Count(finding.Info),
	})
}

func formatName(p report.Past) string {
	name := fmt.Sprintf("audit-%s-%de-%dw-%di", p.Time.UTC().Format(nameTime), p.Errors, p.Warnings, p.Infos)
	if !p.Complete {
		name += "-incomplete"
	}
	return name
}

// parseFile accepts exactly the names that Save gives, which keeps every other path out of reach.
func parseFile(file string) (p report.Past, ours bool) {
	extension := filepath.Ext(file)
	p.Name = strings.TrimSuffix(file, extension)
	p.Complete = !strings.HasSuffix(p.Name, "-incomplete")
	var when string
	if _, err := fmt.Sscanf(p.Name, "audit-%16s-%de-%dw-%di", &when, &p.Errors, &p.Warnings, &p.Infos); err != nil {
		return p, false
	}
	var err error
	p.Time, err = time.Parse(nameTime, when)
	return p, err == nil && formatName(p) == p.Name && slices.Contains(extensions, extension)
}

type folder string

func (f folder) path(file string) string { return filepath.Join(string(f), file) }

func (f folder) put(file string, r *finding.Result, o report.Options) error {
	return report.WriteFile(f.path(file), r, o)
}

func (f folder) get(file string) ([]byte, error) { return os.ReadFile(f.path(file)) }

func (f folder) remove(file string) error { return os.Remove(f.path(file)) }

func (f folder) files() ([]string, error) {
	entries, err := os.ReadDir(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

type memory struct {
	mu      sync.Mutex
	content map[string][]byte
}

func (m *memory) put(file string, r *finding.Result, o report.Options) error {
	format, err := report.FormatOf(file)
	if err != nil {
		return err
	}
	var content bytes.Buffer
	if err := report.Write(&content, format, r, o); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.content[file] = bytes.Clone(content.Bytes()) // Without the buffer's spare room.
	return nil
}

func (m *memory) get(file string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if content, ok := m.content[file]; ok {
		return content, nil
	}
	return nil, fs.ErrNotExist
}

func (m *memory) remove(file string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.content, file)
	return nil
}

func (m *memory) files() ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.content)), nil
}
