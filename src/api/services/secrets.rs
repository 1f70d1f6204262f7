use crate::proto::gibson::secrets::v1::{secrets_service_server::SecretsService, *};

service!(SecretsService {
    set_secret(SetSecretRequest) -> SetSecretResponse;
    get_secret(GetSecretRequest) -> GetSecretResponse;
    list_secrets(ListSecretsRequest) -> ListSecretsResponse;
    delete_secret(DeleteSecretRequest) -> DeleteSecretResponse;
});
