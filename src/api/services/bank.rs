use crate::proto::gibson::bank::v1::{bank_service_server::BankService, *};

service!(BankService {
    create_bank(CreateBankRequest) -> CreateBankResponse;
    update_bank(UpdateBankRequest) -> UpdateBankResponse;
    get_bank(GetBankRequest) -> GetBankResponse;
    list_banks(ListBanksRequest) -> ListBanksResponse;
    list_members(ListMembersRequest) -> ListMembersResponse;
    delete_bank(DeleteBankRequest) -> DeleteBankResponse;
});
