package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

// jail is a root folder that holds only the auditor and what a test adds, so that shipped paths need no change.
// Its user can write only where writable says.
type jail struct {
	root     string
	uid, gid int
}

func needRoot(t *testing.T) {
	t.Helper()
	switch {
	case runtime.GOOS == "linux" && os.Geteuid() == 0:
	case os.Getenv("CI") != "":
		t.Fatal("CI must run this test as root on Linux")
	default:
		t.Skip("needs root on Linux")
	}
}

func newJail(t *testing.T, binary string, uid, gid int) jail {
	t.Helper()
	needRoot(t)
	j := jail{t.TempDir(), uid, gid}
	check(t, os.Chmod(j.root, 0o755))
	run(t, exec.Command("install", "-D", testenv.Auditor(t), j.path(binary)))
	return j
}

func (j jail) path(inside string) string { return filepath.Join(j.root, inside) }

// writable makes a folder that belongs to root and the jail's group, as fsGroup does.
func (j jail) writable(t *testing.T, dir string) {
	t.Helper()
	check(t, os.MkdirAll(j.path(dir), 0o755))
	check(t, os.Chown(j.path(dir), 0, j.gid))
	check(t, os.Chmod(j.path(dir), 0o775|os.ModeSetgid))
}

func (j jail) write(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	write(t, j.path(path), content, mode)
	check(t, os.Chown(j.path(path), 0, j.gid))
}

func (j jail) command(argv, env []string) *exec.Cmd {
	return &exec.Cmd{
		Path: argv[0], Args: argv, Dir: "/", Env: append([]string{"HOME=/"}, env...),
		SysProcAttr: &syscall.SysProcAttr{Chroot: j.root, Credential: &syscall.Credential{Uid: uint32(j.uid), Gid: uint32(j.gid)}},
	}
}
