// Command demo audits a throwaway Consul that holds a small shop with an outage, drift, flapping and a deploy,
// and then looks back at it. Run it with make demo.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/testkit/consultest"
)

const (
	watchFor    = 10 * time.Second
	auditorPath = "bin/auditor"
	outputDir   = "bin/demo"
	reportPath  = outputDir + "/report.html"
	statePath   = outputDir + "/state.db"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The demo must reach neither the user's own Consul nor their Slack.
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if name != "CONSUL_BIN" && (strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "AUDITOR_")) {
			_ = os.Unsetenv(name)
		}
	}
	consul, err := consultest.Launch(consultest.Options{})
	if err != nil {
		return err
	}
	defer consul.Close()
	shop, err := openShop(ctx, consul)
	if err != nil {
		return err
	}
	defer shop.close()
	err = errors.Join(os.RemoveAll(outputDir), os.Setenv("CONSUL_HTTP_ADDR", consul.Addr), os.Setenv("AUDITOR_STATE", statePath))
	if err != nil {
		return err
	}
	beforeDeploy, err := audit(ctx, shop)
	if err != nil {
		return err
	}
	fmt.Println("\nMeanwhile, search was deployed. Consul has forgotten what it held before, but the auditor has not.")
	if err := showCommand("show", "search", "--at", beforeDeploy); err != nil {
		return err
	}
	if err := showCommand("diff", beforeDeploy, "now", "search"); err != nil {
		return err
	}
	path, err := filepath.Abs(reportPath)
	fmt.Println("\nHTML report:", path)
	fmt.Println("All that happened:", auditorPath, "history --state", statePath)
	return err
}

// audit watches the shop while things happen to it. It gives a time of day from before the deploy.
func audit(ctx context.Context, shop *shop) (beforeDeploy string, err error) {
	ctx, stop := context.WithCancel(ctx)
	var others errgroup.Group
	others.Go(func() error { return shop.runRivalSyncs(ctx) })
	others.Go(func() error {
		if err := awaitHistory(ctx); err != nil {
			return err
		}
		time.Sleep(2 * time.Second)
		beforeDeploy = time.Now().UTC().Format(time.TimeOnly)
		shop.checkoutIsBroken.Store(true)
		return shop.deploySearch()
	})
	err = showCommand("scan", "--spec", "tools/demo/shop.yaml", "--watch", watchFor.String(), "--output", reportPath)
	stop()
	err = errors.Join(err, others.Wait())
	return beforeDeploy, err
}

// showCommand prints a command and its output. Exit code 1 only says that it found something.
func showCommand(args ...string) error {
	fmt.Println("\n$ auditor", strings.Join(args, " "))
	auditor := exec.Command(auditorPath, args...)
	auditor.Stdout = os.Stdout
	auditor.Stderr = os.Stderr
	err := auditor.Run()
	if auditor.ProcessState.ExitCode() == 1 {
		return nil
	}
	return err
}

// awaitHistory waits until the first read of the catalog has been recorded.
func awaitHistory(ctx context.Context) error {
	_, err := backoff.Retry(ctx, func() ([]byte, error) {
		recorded, err := exec.Command(auditorPath, "history").Output()
		if len(recorded) == 0 {
			return nil, cmp.Or(err, errors.New("the audit has recorded nothing"))
		}
		return recorded, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)))
	return err
}
