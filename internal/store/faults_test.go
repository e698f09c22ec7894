//go:build unix

package store

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

const pathVariable = "STORE_TEST_FILE"

// child runs the calling test again in a process of its own, which finds the path in pathVariable.
func child(t *testing.T, path string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	command.Env = append(os.Environ(), pathVariable+"="+path)
	return command
}

// generation is a catalog in which one instance has been written n times.
func generation(n int) *catalog.Snapshot {
	return catalogAfter(time.Duration(n)*time.Second, instance("web", "web1", uint64(n), strconv.Itoa(n)))
}

func lastGeneration(t *testing.T, s *Store) int {
	changes := changesIn(t, s, Query{Limit: 1})
	if len(changes) == 0 {
		return 0
	}
	return int(changes[len(changes)-1].Time.Sub(start) / time.Second)
}

func TestKillsLoseNoCommittedHistory(t *testing.T) {
	testenv.Slow(t)
	if path := os.Getenv(pathVariable); path != "" {
		fmt.Println(0)
		for {
			// Opening and closing are in the loop, so that kills also hit recovery and checkpoints.
			s := open(t, path, Options{})
			for n := lastGeneration(t, s) + 1; ; n++ {
				scan(t, s, generation(n), masker(s))
				fmt.Println(n)
				if n%8 == 0 {
					break
				}
			}
			testenv.Must(t, s.Close())
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	path, total := "", 0
	for kill := range 200 {
		if kill%20 == 0 {
			path = tempPath(t) // Some kills must hit a file's creation.
		}
		command := child(t, path)
		out, err := command.StdoutPipe()
		testenv.Must(t, err)
		testenv.Must(t, command.Start())
		lines := bufio.NewScanner(out)
		lines.Scan()
		// Every other writer gets to commit, however slow the machine.
		if kill%2 == 1 {
			lines.Scan()
		}
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		testenv.Must(t, command.Process.Kill())
		committed := 0
		for more := true; more; more = lines.Scan() {
			committed, err = strconv.Atoi(lines.Text())
			testenv.Must(t, err)
		}
		_ = command.Wait()

		s := open(t, path, Options{})
		last := lastGeneration(t, s)
		if last < committed {
			t.Fatalf("kill %d: %d of %d commits are left", kill, last, committed)
		}
		testenv.Same(t, len(changesIn(t, s, Query{})), last)
		if last > 0 {
			delta, err := since(s, generation(last), masker(s))
			testenv.Must(t, err)
			testenv.Same(t, delta.Changes, nil)
		}
		var verdict string
		testenv.Must(t, s.db.QueryRow(`PRAGMA integrity_check`).Scan(&verdict))
		testenv.Same(t, verdict, "ok")
		testenv.Must(t, s.Close())
		total = max(total, last)
	}
	if total < 10 {
		t.Errorf("only %d commits were made", total)
	}
}

// fillDisk checks that a commit that does not fit fails whole, and succeeds once there is room.
func fillDisk(t *testing.T, path string, limit func(s *Store, full bool)) {
	s := open(t, path, Options{})
	scan(t, s, generation(1), masker(s))
	limit(s, true)
	big := large(20_000, time.Minute)
	err := s.Commit(ctx, Run{Time: big.Time, Snapshot: big, Masker: masker(s), Changes: storm(1, 10)})
	if !errors.Is(err, ErrFull) {
		t.Fatalf("got %v, want %v", err, ErrFull)
	}
	limit(s, false)
	testenv.Same(t, brief(scan(t, s, generation(2), masker(s))), []string{"changed web1"})
	testenv.Same(t, brief(changesIn(t, reopen(t, s), Query{})), []string{"gap", "changed web1"})
}

func TestFullDatabase(t *testing.T) {
	fillDisk(t, tempPath(t), func(s *Store, full bool) {
		_, err := s.db.Exec(fmt.Sprint(`PRAGMA max_page_count = `, map[bool]int{true: 100, false: 1 << 30}[full]))
		testenv.Must(t, err)
	})
}

func TestWritesThatTheSystemRefuses(t *testing.T) {
	path := os.Getenv(pathVariable)
	if path == "" {
		if out, err := child(t, tempPath(t)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	var usual syscall.Rlimit
	testenv.Must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	fillDisk(t, path, func(_ *Store, full bool) {
		limit := usual
		if full {
			limit.Cur = 400 << 10
		}
		testenv.Must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	})
}

func TestReadOnlyFolder(t *testing.T) {
	path := os.Getenv(pathVariable)
	if path == "" {
		s := open(t, tempPath(t), Options{})
		scan(t, s, generation(1), masker(s))
		testenv.Must(t, s.Close())
		folder := filepath.Dir(s.path)
		testenv.Must(t, errors.Join(os.Chmod(s.path, 0o444), os.Chmod(folder, 0o555), os.Chmod(filepath.Dir(folder), 0o755)))
		out, err := child(t, s.path).CombinedOutput()
		testenv.Must(t, os.Chmod(folder, 0o700))
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	// Root may write anywhere.
	if os.Getuid() == 0 {
		testenv.Must(t, syscall.Setuid(65534))
	}
	for _, path := range []string{path, path + ".new"} {
		s, err := Open(ctx, path, cron)
		if err == nil {
			err = journal(s, storm(0, 1)...)
		}
		if !errors.Is(err, fs.ErrPermission) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
	reader, err := OpenReader(ctx, path, Options{})
	testenv.Must(t, err)
	testenv.Same(t, brief(changesIn(t, reader, Query{})), []string{"gap"})
}
