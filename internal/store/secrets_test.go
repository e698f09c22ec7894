package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func secretive(t *testing.T, modify uint64, extra string) *catalog.Snapshot {
	i := instance("web", "web1", modify, "dsn=pg://u:SECRET-url@db", "SECRET-tag", extra)
	i.Meta, i.Port = map[string]string{"password": "SECRET-meta", "licence": "SECRET-marked"}, 31337
	i.Checks = []catalog.Check{{ID: "SECRET-check", Name: "SECRET-check", Status: catalog.Critical}}
	snap := catalogAfter(time.Duration(modify)*time.Minute, i)
	snap.Nodes[i.NodeKey()].Meta = map[string]string{"token": "SECRET-node"}
	snap.Coverage.Sites[0].EntriesWhy = "SECRET-why"
	catalogtest.PutEntry(t, snap, fmt.Sprintf(`{"Kind":"service-defaults","Name":"web","ModifyIndex":%d,"ExternalSNI":%q,
		"Meta":{"token":"SECRET-entry","licence":"SECRET-entry-marked"}}`, modify, extra))
	return snap
}

var (
	markedValues = []string{"SECRET-tag"}
	markedFields = []secret.Field{{Owner: "web", Path: "meta.licence"}, {Owner: "web", Path: "port"}}
)

func knowing(s *Store) *secret.Masker { return secret.New(s.Key(), markedValues, markedFields) }

func fieldNames(changes []catalog.Change) (names []string) {
	for _, c := range changes {
		for _, f := range c.Fields {
			names = append(names, f.Field)
		}
	}
	return names
}

func TestSecretsAreNowhereInTheFile(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	scan(t, s, secretive(t, 1, "one"), knowing(s))
	// A run without the specs must not uncover what they marked.
	for modify, m := range []*secret.Masker{masker(s), knowing(s), masker(s)} {
		changes := scan(t, s, secretive(t, uint64(modify+2), fmt.Sprint("extra", modify)), m)
		testenv.Same(t, fieldNames(changes), []string{"tags", "ExternalSNI"})
	}
	rotated := secretive(t, 9, "extra2")
	for _, instances := range rotated.Services {
		instances[0].Meta["password"], instances[0].Port = "SECRET-rotated", 31338
	}
	changes := scan(t, s, rotated, knowing(s))
	testenv.Same(t, fieldNames(changes), []string{"meta.password", "port"})
	testenv.Same(t, changes[0].Fields[1].Before, knowing(s).Value("web", "port", catalog.Number(31337)))
	holdsNoSecret(t, s, "extra2")
}

func TestWhatASpecMarksLaterIsMaskedInThePastToo(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	scan(t, s, secretive(t, 1, "one"), masker(s))
	scan(t, s, secretive(t, 2, "two"), masker(s))
	leaky := problem("web")
	leaky.Actual, leaky.Message = catalog.List(markedValues), "it has "+markedValues[0]
	audit(t, s, 0, leaky)
	leaky.Count++
	audit(t, s, time.Minute, leaky)
	s = reopen(t, s)
	testenv.Must(t, s.Commit(ctx, Run{
		Time: start, Snapshot: secretive(t, 2, "two"), Masker: knowing(s),
	}))
	holdsNoSecret(t, reopen(t, s), "it has")
}

// holdsNoSecret searches the bytes of the file and its companions, in which it must find the harmless text.
func holdsNoSecret(t *testing.T, s *Store, harmless string) {
	t.Helper()
	files, err := filepath.Glob(s.path + "*")
	testenv.Must(t, err)
	all, err := json.Marshal(changesIn(t, s, Query{}))
	testenv.Must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		testenv.Must(t, err)
		all = append(all, content...)
		info, err := os.Stat(file)
		testenv.Must(t, err)
		testenv.Same(t, info.Mode().Perm(), 0o600)
	}
	testenv.Same(t, bytes.Contains(all, []byte(harmless)), true)
	for _, leak := range []string{"SECRET", ":31337", `"31337`} {
		if at := bytes.Index(all, []byte(leak)); at >= 0 {
			t.Errorf("the file holds %q", all[at:at+20])
		}
	}
}

func TestNewlyMarkedValuesAreNoChange(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	scan(t, s, secretive(t, 1, "one"), masker(s))
	changes := scan(t, s, secretive(t, 2, "one"), knowing(s))
	testenv.Same(t, brief(changes), []string{"changed web1", "changed"})
	testenv.Same(t, fieldNames(changes), nil)
}
