// Package report shows a Result to people and programs: as a terminal table, JSON, HTML, Markdown or SARIF.
// All text in a Result is taken to be untrusted, and stays text in every format.
package report

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"consul-auditor/internal/finding"
)

// Format names a kind of report.
type Format string

// The formats.
const (
	Table    Format = "table"
	JSON     Format = "json"
	HTML     Format = "html"
	Markdown Format = "markdown"
	SARIF    Format = "sarif"
)

// Options tune a report. The zero value gives 80 columns without colour.
type Options struct {
	// Width is that of the terminal. Under 40 counts as 40.
	Width int
	Color bool
	// Verbose makes the table and the change log fold and cut nothing, and Markdown show info findings in full.
	Verbose bool
	// Version is the auditor's own.
	Version string
	// Rules are all that there are. SARIF lists them.
	Rules []RuleText
}

// ParseFormat reads the value of --format.
func ParseFormat(name string) (Format, error) {
	switch f := Format(strings.ToLower(name)); f {
	case Table, JSON, HTML, Markdown, SARIF:
		return f, nil
	}
	return "", unknownFormat(name)
}

func unknownFormat(name string) error {
	return fmt.Errorf("format %q is not table, json, html, markdown or sarif", name)
}

// FormatOf tells a report file's format from its extension.
func FormatOf(path string) (Format, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json":
		return JSON, nil
	case ".html", ".htm":
		return HTML, nil
	case ".md", ".markdown":
		return Markdown, nil
	case ".sarif":
		return SARIF, nil
	case ".txt":
		return Table, nil
	}
	return "", fmt.Errorf("cannot tell the format of %q: end its name in .html, .json, .md, .sarif or .txt", path)
}

// Write writes the report. It does not change the Result.
func Write(w io.Writer, f Format, r *finding.Result, o Options) error {
	switch f {
	case Table:
		return writeTable(w, r, o)
	case JSON:
		return writeJSON(w, r)
	case HTML:
		return writeHTML(w, r, o)
	case Markdown:
		return writeMarkdown(w, r, o)
	case SARIF:
		return writeSARIF(w, r, o)
	}
	return unknownFormat(string(f))
}

// WriteFile replaces the file with a report, atomically, in the format that its extension names.
// Only its owner may read it, as a report shows what Consul's ACLs protect.
func WriteFile(path string, r *finding.Result, o Options) error {
	format, err := FormatOf(path)
	if err != nil {
		return err
	}
	o.Color = false
	if err := replaceFile(path, format, r, o); err != nil {
		return fmt.Errorf("write report %s: %w", path, err)
	}
	return nil
}

func replaceFile(path string, f Format, r *finding.Result, o Options) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := Write(file, f, r, o); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
