package consulfile

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"consul-auditor/internal/ascii"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/tree"
)

// Exported counts what Export did with the entries.
type Exported struct {
	// Written includes the files that were there already, and Owned are the entries that are left to their writers.
	Written, Owned int
}

// Export writes each config entry that no program owns into a folder, as a file for consul config write.
// It replaces no file. Its error names each entry that was left out.
func Export(folder string, snapshot *catalog.Snapshot, masker *secret.Masker) (Exported, error) {
	var done Exported
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return done, err
	}
	var errs []error
	// Consul copies each entry to every datacenter.
	seen := map[catalog.EntryKey]bool{}
	for _, key := range slices.SortedFunc(maps.Keys(snapshot.Entries), catalog.EntryKey.Compare) {
		entry := snapshot.Entries[key]
		key.Datacenter = ""
		if seen[key] {
			continue
		}
		seen[key] = true
		if configentry.Owner(entry, snapshot) != "" {
			done.Owned++
			continue
		}
		if err := export(folder, entry, snapshot.Coverage.Site(entry.Scope).Enterprise, masker); err != nil {
			errs = append(errs, fmt.Errorf("%s %q was not written: %w", entry.Kind, entry.Name, err))
			continue
		}
		done.Written++
	}
	return done, errors.Join(errs...)
}

func export(folder string, entry *catalog.Entry, enterprise bool, masker *secret.Masker) error {
	if len(configentry.Compare(masker.Entry(entry), entry)) > 0 {
		return errors.New("it holds a credential; consul config read prints it")
	}
	if enterprise {
		folder = filepath.Join(folder, fileName(entry.Partition), fileName(entry.Namespace))
	}
	path := filepath.Join(folder, fileName(entry.Kind+"-"+entry.Name)+".json")
	text, err := documentOf(entry, enterprise)
	if err != nil {
		return err
	}
	if set, err := Read(&spec.File{Path: path, Text: text, Named: true}); err != nil || len(set.Entries) != 1 {
		return errors.Join(errors.New("it would not be read as a spec"), err)
	}
	return create(path, text)
}

func documentOf(entry *catalog.Entry, enterprise bool) ([]byte, error) {
	doc, err := tree.ParseJSON(entry.Body)
	if err != nil {
		return nil, err
	}
	field := func(key, text string) *tree.Node { return &tree.Node{Kind: tree.Text, Key: key, Text: text} }
	head := []*tree.Node{field("Kind", entry.Kind)}
	// Consul refuses a name for the one entry that is named after its kind.
	if configentry.KindNamed(entry.Kind).FixedName != entry.Kind {
		head = append(head, field("Name", cmp.Or(entry.WrittenName, entry.Name)))
	}
	if enterprise {
		head = append(head, field("Partition", entry.Partition))
	}
	if enterprise && !configentry.KindNamed(entry.Kind).Global {
		head = append(head, field("Namespace", entry.Namespace))
	}
	doc.Items = append(head, doc.Items...)
	var text bytes.Buffer
	err = json.Indent(&text, append(doc.JSON(), '\n'), "", "  ")
	return text.Bytes(), err
}

// fileName escapes all that could lead out of a folder, or make a file look like a sample or a backup.
func fileName(name string) string {
	const maxLength = 150
	var escaped strings.Builder
	for _, c := range []byte(name) {
		if ascii.IsLower(c) || ascii.IsDigit(c) || c == '-' || c == '_' {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	if escaped.Len() > maxLength {
		return fmt.Sprintf("%.*s-%.8x", maxLength, escaped.String(), sha256.Sum256([]byte(name)))
	}
	return escaped.String()
}

// create writes a new file, or finds it written.
func create(path string, text []byte) error {
	present, err := os.ReadFile(path)
	switch {
	case err == nil && bytes.Equal(present, text):
		return nil
	case err == nil:
		return fmt.Errorf("%s exists, and holds something else", path)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, text, 0o666))
}
