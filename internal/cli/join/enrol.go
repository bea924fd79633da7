package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"edgeproxy.io/edgeproxy/internal/certs"
	"edgeproxy.io/edgeproxy/internal/sleep"
	"edgeproxy.io/edgeproxy/internal/wire/enrolment"
)

// approvalHint is how long a request may be pending before the user is told what to do.
const approvalHint = 5 * time.Second

// enrol gets the node's certificate and key. They exist only in memory until
// every file is written, and the agent never needs the token.
func (j *joiner) enrol(ctx context.Context) (certPEM, keyPEM []byte, err error) {
	if keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, nil, err
	}
	request, err := certutil.MakeCSR(key, new(certs.NodeSubject(j.NodeName)), nil, nil)
	if err != nil {
		return nil, nil, err
	}
	as := credential{token: j.Token}
	var answer enrolment.Answer
	for began, hinted := time.Now(), false; ; {
		if err := j.proxy.call(ctx, as, enrolment.Path, request, &answer); err != nil && (ctx.Err() == nil || answer.Name == "") {
			return nil, nil, explainToken(as, err)
		}
		switch answer.State {
		case enrolment.Issued:
			if _, err := certs.ParseKeyPair([]byte(answer.Certificate), keyPEM); err != nil {
				return nil, nil, fmt.Errorf("the certificate that the cluster issued is unusable: %w", err)
			}
			return []byte(answer.Certificate), keyPEM, nil
		case enrolment.Denied, enrolment.Failed:
			return nil, nil, fmt.Errorf("the cluster refused the certificate request %s: %s", answer.Name, answer.Message)
		}
		if !hinted && time.Since(began) > approvalHint && answer.State == enrolment.Pending {
			hinted = true
			j.say("Waiting for approval. On the cluster's side: kubectl certificate approve %s", answer.Name)
		}
		if sleep.For(ctx, time.Second) {
			continue
		}
		if answer.State == enrolment.Approved {
			return nil, nil, errors.New("the cluster approved the node's certificate, but kube-controller-manager did not sign it in time")
		}
		return nil, nil, fmt.Errorf("nobody approved the certificate request %s in time; run join again with a longer --timeout", answer.Name)
	}
}
