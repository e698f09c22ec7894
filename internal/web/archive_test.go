package web

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/testkit/reporttest"
	"consul-auditor/internal/testkit/testenv"
)

func saveAt(t *testing.T, a *Archive, minutes ...int) {
	t.Helper()
	for _, m := range minutes {
		r := reporttest.Typical()
		r.Time, r.Complete = r.Time.Add(time.Duration(m)*time.Minute), m != 3
		if err := a.Save(r); err != nil {
			t.Fatal(err)
		}
	}
}

func mustKeep(t *testing.T, a *Archive, minutes ...int) {
	t.Helper()
	reports, err := a.list()
	var got []int
	for _, p := range reports {
		got = append(got, int(p.Time.Sub(reporttest.Now)/time.Minute))
	}
	if err != nil || !slices.Equal(got, minutes) {
		t.Errorf("kept %v (%v), want %v", got, err, minutes)
	}
}

func TestArchive(t *testing.T) {
	for name, dir := range map[string]string{"memory": "", "folder": filepath.Join(t.TempDir(), "reports")} {
		t.Run(name, func(t *testing.T) {
			a := NewArchive(dir, 3)
			mustKeep(t, a)
			saveAt(t, a, 1, 2, 3, 4, 4)
			mustKeep(t, a, 4, 3, 2)

			url := start(t, Config{Archive: a}) + "/reports/"
			index := get(t, url)
			index.must(t, http.StatusOK, "2027-01-02 10:04:00 UTC", "Incomplete audit: 2 errors")
			links := regexp.MustCompile(`href="(audit-[^"]+)" download`).FindAllStringSubmatch(index.body, -1)
			if len(links) != 6 {
				t.Fatalf("links: %v", links)
			}
			for _, link := range links {
				download := get(t, url+link[1])
				download.must(t, http.StatusOK, "flapping")
				testenv.Same(t, strings.Contains(download.body, "past report"), false)
			}
			get(t, url+"audit-20270102T100400Z-2e-2w-1i.html").must(t, http.StatusOK,
				"<title>Past report: ", "This is a past report", `href="../"`)
			get(t, url+"audit-20270102T100100Z-2e-2w-1i.html").must(t, http.StatusNotFound, "retention")

			saveAt(t, a, -60) // The clock stepped back.
			mustKeep(t, a, 4, 3, -60)
		})
	}
}

func TestArchiveBounds(t *testing.T) {
	inMemory, none := NewArchive("", 96), NewArchive(t.TempDir(), 0)
	saveAt(t, inMemory, 1, 2, 3, 4, 5, 6)
	mustKeep(t, inMemory, 6, 5, 4, 3)
	saveAt(t, none, 1)
	mustKeep(t, none)
}

func TestArchiveOutlivesARestartAndLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	strangers := []string{"state.db", "report.html", "audit-20270102T090000Z-2e-2w-1i.txt", "audit-20270102T090000Z-2e-2w-1i-copy.html"}
	for _, name := range strangers {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("private"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	saveAt(t, NewArchive(dir, 2), 1, 2)
	a := NewArchive(dir, 2)
	saveAt(t, a, 4)
	mustKeep(t, a, 4, 2)
	if entries, _ := os.ReadDir(dir); len(entries) != len(strangers)+4 {
		t.Errorf("the folder holds %v", entries)
	}
	url := start(t, Config{Archive: a}) + "/reports/"
	for _, name := range append(strangers, "..%2F"+filepath.Base(dir)+"%2Fstate.db") {
		get(t, url+name).must(t, http.StatusNotFound)
	}
	if err := NewArchive(filepath.Join(dir, "state.db"), 2).Save(reporttest.Clean()); err == nil {
		t.Error("saving where no folder can be gave no error")
	}
}
