package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// Root is the folder that holds go.mod.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

var built = sync.OnceValues(func() (string, error) {
	// The Go command replaces the file atomically, and only if it is out of date.
	path := filepath.Join(Root(), "bin", "test", "auditor")
	build := exec.Command("go", "build", "-o", path, "./cmd/auditor")
	build.Dir, build.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the auditor: %w\n%s", err, output)
	}
	return path, nil
})

// Auditor builds the static binary, and returns its path.
func Auditor(t testing.TB) string {
	t.Helper()
	path, err := built()
	if err != nil {
		t.Fatal(err)
	}
	return path
}
