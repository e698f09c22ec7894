package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"consul-auditor/internal/readonly"
)

const (
	requestTimeout = 30 * time.Second
	maxRetries     = 2
	maxRate        = 50
	maxBurst       = 200
)

// client reads one API server. It is client-go without the types of Kubernetes, which every run would pay for at its start.
type client struct {
	rest *rest.RESTClient
	// namespace is that of the context, or of the pod.
	namespace string
}

// silenceClientGo keeps its log, which may quote credentials and answers, off standard error.
var silenceClientGo = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// connect makes no request. Without a path it looks where kubectl does, and then for the pod's service account.
func connect(kubeconfig string) (*client, error) {
	silenceClientGo()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // They would write a file.
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, explainConfig(err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, explainConfig(err)
	}
	config.UserAgent = "auditor"
	config.QPS = maxRate
	config.Burst = maxBurst
	config.WarningHandler = rest.NoWarnings{}
	config.NegotiatedSerializer = serializer.NewCodecFactory(runtime.NewScheme()).WithoutConversion()
	if config.ExecProvider != nil {
		config.ExecProvider.StdinUnavailable = true // It may hold a spec.
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, explainConfig(err)
	}
	restClient, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{
		Transport: readonly.Transport(transport),
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return nil, explainConfig(err)
	}
	return &client{rest: restClient, namespace: namespace}, nil
}

func (c *client) get(path, mediaType string) *rest.Request {
	return c.rest.Get().AbsPath(path).SetHeader("Accept", mediaType).MaxRetries(maxRetries)
}

// readInto replaces the content of a buffer with the answer to a request.
func readInto(ctx context.Context, request *rest.Request, body *bytes.Buffer) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	body.Reset()
	_, err = body.ReadFrom(stream)
	return err
}

var faultInFile = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^error loading config file "([^"]+)":(?: yaml: (line \d+))?`)
})

// explainConfig never repeats client-go's words, which quote the values that it cannot use.
func explainConfig(err error) error {
	place := faultInFile().FindStringSubmatch(err.Error())
	switch {
	case clientcmd.IsEmptyConfig(err):
		return errors.New("there is no cluster to read: set KUBECONFIG, or give the pod a service account token")
	case place != nil && place[2] != "":
		return fmt.Errorf("the kubeconfig %s is not valid YAML at %s", place[1], place[2])
	case place != nil:
		return fmt.Errorf("the kubeconfig %s cannot be read; kubectl config view says why", place[1])
	}
	return errors.New("the current context of the kubeconfig cannot be used; kubectl version says why")
}

// plainError is an error that holds only this package's own words.
type plainError string

func (e plainError) Error() string { return string(e) }

const errNotKubernetes = plainError("the answer is not that of a Kubernetes API server")

// explain passes on only what is known to hold no credential: a proxy may echo a token, and a plugin's fault quotes its output.
func explain(err error) error {
	if plain, ok := errors.AsType[plainError](err); ok {
		return plain
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := int(refusal.Status().Code)
		if code == http.StatusUnauthorized {
			return errors.New("the API server does not accept the credentials")
		}
		return fmt.Errorf("the API server answered %d %s", code, http.StatusText(code))
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("cannot reach the API server: %w", network)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted
	}
	switch {
	case os.IsTimeout(err):
		return fmt.Errorf("the API server has not answered within %s", requestTimeout)
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the API server broke off its answer")
	}
	return errors.New("the request failed, or its credentials could not be had; kubectl version says why")
}
