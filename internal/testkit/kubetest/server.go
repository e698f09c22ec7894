// Package kubetest runs a real kube-apiserver and etcd on loopback. There are no controllers and no kubelets:
// tests write what those would, and what consul-k8s would register.
package kubetest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

const kubeconfig = `{
  "apiVersion": "v1", "kind": "Config", "current-context": "test",
  "clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
  "users": [{"name": "test", "user": {"token": %q}}],
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": %q}}]
}`

// Server is a cluster.
type Server struct {
	// Port is on 127.0.0.1. CAFile holds the certificate that it is served with.
	Port, CAFile string
	// Transport trusts that certificate, and sends no credentials.
	Transport http.RoundTripper

	t                    testing.TB
	dir, storage, token  string
	kubectl, adminConfig string
	stop                 func()
}

// Start runs a cluster until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), token: rand.Text(), kubectl: testenv.SlowTool(t, "kubectl")}
	ports, err := consultest.FreePorts(3)
	testenv.Must(t, err)
	s.Port = strconv.Itoa(ports[0])
	s.CAFile = filepath.Join(s.dir, "apiserver.crt")
	s.storage = fmt.Sprint("http://127.0.0.1:", ports[1])
	peer := fmt.Sprint("http://127.0.0.1:", ports[2])
	s.run("etcd", "--data-dir", "etcd", "--unsafe-no-fsync",
		"--listen-client-urls", s.storage, "--advertise-client-urls", s.storage,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	testenv.Must(t, err)
	s.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	s.write("tokens.csv", s.token+",test,test,system:masters\n")
	s.adminConfig = s.Kubeconfig(s.token, "default")
	s.Restart()
	return s
}

// URL is where the API server listens.
func (s *Server) URL() string { return "https://127.0.0.1:" + s.Port }

// Kill ends the API server. What etcd holds stays.
func (s *Server) Kill() { s.stop() }

// Restart starts the API server after Kill, and waits until it is ready.
func (s *Server) Restart() {
	s.t.Helper()
	s.stop = s.run("kube-apiserver", "--etcd-servers", s.storage, "--cert-dir", ".", "--token-auth-file", "tokens.csv",
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", s.Port, "--endpoint-reconciler-type", "none",
		"--authorization-mode", "RBAC", "--service-cluster-ip-range", "10.0.0.0/24", "--service-account-issuer", s.URL(),
		"--service-account-key-file", "accounts.key", "--service-account-signing-key-file", "accounts.key")
	testenv.Succeeds(s.t, func() error {
		certificate, err := os.ReadFile(s.CAFile)
		if err != nil {
			return err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(certificate)
		s.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
		return s.Do(http.MethodGet, "/readyz", "")
	})
}

// run keeps a program running until the test ends, and shows the end of its output if the test fails.
func (s *Server) run(name string, args ...string) (stop func()) {
	s.t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(testenv.Tool(s.t, name), args...)
	cmd.Dir = s.dir
	cmd.Env = []string{}
	cmd.Stdout = &output
	cmd.Stderr = &output
	testenv.Must(s.t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	s.t.Cleanup(func() {
		stop()
		if s.t.Failed() {
			s.t.Logf("%s:\n%s", name, output.Bytes()[max(0, output.Len()-1000):])
		}
	})
	return stop
}

func (s *Server) write(name, text string) (path string) {
	path = filepath.Join(s.dir, name)
	testenv.Must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Kubeconfig writes one for a token, and gives its path.
func (s *Server) Kubeconfig(token, namespace string) string {
	return s.write("kubeconfig-"+rand.Text(), fmt.Sprintf(kubeconfig, s.URL(), s.CAFile, token, namespace))
}

// Env lets kubectl find this cluster as its administrator, and no other.
func (s *Server) Env() []string {
	return []string{"KUBECONFIG=" + s.adminConfig, "HOME=" + s.dir, "PATH=" + os.Getenv("PATH")}
}

// Kubectl prepares a command.
func (s *Server) Kubectl(args ...string) *exec.Cmd {
	cmd := exec.Command(s.kubectl, args...)
	cmd.Env = s.Env()
	return cmd
}

// Run runs kubectl, which must succeed, and gives its output.
func (s *Server) Run(t testing.TB, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := s.Kubectl(args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// Do sends a request as the administrator. A patch is a merge patch.
func (s *Server) Do(method, path, body string) error {
	_, err := s.Send(method, path, body)
	return err
}

// Send is Do that also gives the answer.
func (s *Server) Send(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, s.URL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := (&http.Client{Transport: s.Transport, Timeout: time.Minute}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %.500s", method, path, response.Status, answer)
	}
	return answer, err
}

// AddNamespace makes a namespace with its default service account, without which no pod is admitted.
func (s *Server) AddNamespace(t testing.TB, name string) {
	t.Helper()
	testenv.Must(t, s.Do(http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, name)))
	testenv.Must(t, s.Do(http.MethodPost, "/api/v1/namespaces/"+name+"/serviceaccounts", `{"metadata": {"name": "default"}}`))
}

// AuditorToken installs the shipped role in the namespace auditor, and gives a token of its service account.
func (s *Server) AuditorToken(t testing.TB) string {
	t.Helper()
	s.AddNamespace(t, "auditor")
	s.Run(t, "apply", "--server-side", "-f", filepath.Join(testenv.Root(), "deploy/kubernetes/live/settings/role.yaml"))
	return s.Run(t, "create", "token", "auditor", "--namespace", "auditor")
}
