package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/testkit/testenv"
)

func execSQL(t *testing.T, path, script string) {
	t.Helper()
	db, err := connect(path, "")
	testenv.Must(t, err)
	_, err = db.Exec(script)
	testenv.Must(t, errors.Join(err, db.Close()))
}

func TestDefaultPath(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", home)
	path := func(address string) string {
		p, err := DefaultPath(address)
		testenv.Must(t, err)
		testenv.Same(t, filepath.Dir(p), filepath.Join(home, "auditor"))
		return p
	}
	for _, address := range []string{"http://consul:8500/", "https://consul:8500", "http://user:hunter22@consul:8500"} {
		testenv.Same(t, path(address), path("consul:8500"))
	}
	for _, address := range []string{"consul:8501", "consul_8500", "unix:///../run/consul.sock"} {
		testenv.Same(t, path(address) == path("consul:8500"), false)
	}

	// A file that was made under one spelling of loopback is found under the others.
	testenv.Same(t, path("localhost:8500"), path("127.0.0.1:8500"))
	testenv.Must(t, create(pathFor("localhost:8500")))
	for _, address := range []string{"http://127.0.0.1:8500", "[::1]:8500", "localhost:8500"} {
		testenv.Same(t, path(address), pathFor("localhost:8500"))
	}
}

func TestReaderCreatesNothing(t *testing.T) {
	path := tempPath(t)
	_, err := OpenReader(ctx, path, Options{})
	testenv.Same(t, errors.Is(err, fs.ErrNotExist), true)
	entries, err := os.ReadDir(filepath.Dir(path))
	testenv.Must(t, err)
	testenv.Same(t, len(entries), 0)

	testenv.Must(t, os.WriteFile(path, nil, 0o600))
	reader, err := OpenReader(ctx, path, Options{})
	testenv.Must(t, err)
	testenv.Same(t, changesIn(t, reader, Query{}), nil)
	testenv.Must(t, reader.Close())
}

func TestUnfitFilesAreRefusedUntouched(t *testing.T) {
	edit := func(change func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			content, err := os.ReadFile(path)
			testenv.Must(t, err)
			testenv.Must(t, os.WriteFile(path, change(content), 0o600))
		}
	}
	script := func(sql string) func(*testing.T, string) {
		return func(t *testing.T, path string) { execSQL(t, path, sql) }
	}
	for name, c := range map[string]struct {
		spoil func(*testing.T, string)
		want  error
	}{
		"text":      {edit(func([]byte) []byte { return []byte("services: []\n") }), ErrDamaged},
		"one byte":  {edit(func([]byte) []byte { return []byte("\n") }), ErrDamaged},
		"truncated": {edit(func(b []byte) []byte { return b[:len(b)/2] }), ErrDamaged},
		"overwritten": {edit(func(b []byte) []byte {
			copy(b[len(b)/2:], bytes.Repeat([]byte{0xff}, len(b)))
			return b
		}), ErrDamaged},
		"foreign": {script(`PRAGMA application_id = 0; PRAGMA user_version = 0`), ErrForeign},
		"newer":   {script(`PRAGMA user_version = 9999`), ErrNewer},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, tempPath(t), Options{})
			testenv.Must(t, errors.Join(journal(s, storm(0, 100)...), s.Close()))
			c.spoil(t, s.path)
			before, err := os.ReadFile(s.path)
			testenv.Must(t, err)

			_, writing := Open(ctx, s.path, cron)
			reader, reading := OpenReader(ctx, s.path, Options{})
			if reading == nil {
				_, reading = reader.History(ctx, Query{})
				testenv.Must(t, reader.Close())
			}
			for _, err := range []error{writing, reading} {
				if !errors.Is(err, c.want) || !strings.Contains(err.Error(), s.path) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			}
			after, err := os.ReadFile(s.path)
			testenv.Must(t, err)
			testenv.Same(t, bytes.Equal(before, after), true)
		})
	}
}

func TestDamageFoundLaterEndsAllWriting(t *testing.T) {
	s := open(t, tempPath(t), Options{})
	scan(t, s, catalogAfter(0, instance("web", "web1", 1)), masker(s))
	execSQL(t, s.path, `UPDATE objects SET body = '[{'`)
	_, err := since(s, catalogAfter(0, instance("web", "web1", 2)), masker(s))
	testenv.Same(t, errors.Is(err, ErrDamaged), true)
	testenv.Same(t, errors.Is(journal(s, storm(0, 1)...), ErrDamaged), true)
}

// The fixture is never regenerated: every later version must open it whole.
func TestSchema1Opens(t *testing.T) {
	script, err := os.ReadFile("testdata/schema-1.sql")
	testenv.Must(t, err)
	path := tempPath(t)
	execSQL(t, path, string(script))
	before, err := os.ReadFile(path)
	testenv.Must(t, err)
	reader, err := OpenReader(ctx, path, cron)
	testenv.Must(t, err)
	testenv.Same(t, len(recall(t, reader, start).State.Open), 1)
	testenv.Must(t, reader.Close())
	after, err := os.ReadFile(path)
	testenv.Must(t, err)
	testenv.Same(t, bytes.Equal(before, after), true)

	s := open(t, path, Options{})
	testenv.Same(t, string(s.Key()), "fixture key")

	changes := changesIn(t, s, Query{})
	testenv.Same(t, brief(changes), []string{"gap", "changed web1", "changed"})
	testenv.Same(t, changes[1].Since, start.Add(time.Minute))
	testenv.Same(t, fieldNames(changes), []string{"tags", "ExternalSNI"})
	memory := recall(t, s, start)
	testenv.Same(t, memory.Past.Changes, changes)
	testenv.Same(t, len(memory.Past.Intervals), 2)
	testenv.Same(t, memory.Past.Jobs, map[string]bool{"default/web": true})
	testenv.Same(t, memory.Past.Critical, history.CriticalSince{changes[1].InstanceKey(): {CreateIndex: 1, Since: start.Add(time.Minute)}})

	lives, err := s.Lives(ctx, Query{Service: "db"})
	testenv.Must(t, err)
	testenv.Same(t, lives[0].Last.ResolvedAt, start.Add(2*time.Minute))
	open := problem("web")
	open.Status, open.FirstSeen, open.LastSeen = finding.StatusOngoing, start.Add(time.Minute), start.Add(2*time.Minute)
	open.Tracking = finding.Tracking{Listed: true, ActiveSince: open.FirstSeen}
	open.Since = open.FirstSeen
	open.SevereSince = [...]time.Time{open.Since, open.Since, open.Since}
	testenv.Same(t, memory.State.Open, map[string]*finding.Finding{open.ID: &open})
	log, err := s.NotificationLog(ctx, "webhook")
	testenv.Must(t, err)
	testenv.Same(t, string(log), "{}")

	testenv.Same(t, scan(t, s, secretive(t, 2, "two"), masker(s)), nil)
	testenv.Same(t, fieldNames(scan(t, s, secretive(t, 3, "three"), masker(s))), []string{"tags", "ExternalSNI"})
}
