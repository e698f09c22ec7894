package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"consul-auditor/internal/testkit/testenv"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	t.Chdir(testenv.Root())
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		got, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(got), string(want)); diff != "" {
			t.Errorf("%s is stale; run make generate:\n%s", path, diff)
		}
	}
}
